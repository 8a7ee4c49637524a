"""The tables of scores, for the report, its CSV files and the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass

from shared_models.evaluation.metrics import Estimate, Scores
from shared_models.evaluation.results import Results

MODELS = {"ivista": "I-VISTA", "kdbbn": "KDBBN"}
BRANCHES = {"swin": "Swin branch", "cae": "CAE-Transformer branch", "radiomics": "Radiomics branch"}
VARIANTS = {
    "teacher": "teacher M2",
    "student": "student",
    "alone": "each site alone",
    "pooled": "pooled",
    "shared": "before fine-tuning",
}
CLASSIFIERS = {
    "decision_tree": "Decision tree",
    "logistic_regression": "Logistic regression",
    "svm": "Support vector machine",
    "adaboost": "AdaBoost",
    "knn": "k nearest neighbours",
    "random_forest": "Random forest",
}


def _family(model: str) -> dict[str, str]:
    title = MODELS[model]
    return {model: title} | {f"{model}_{key}": f"{title}, {text}" for key, text in VARIANTS.items()}


TITLES = (
    _family("ivista")
    | BRANCHES
    | {"size": "Diameter alone"}
    | {name: f"{title}, pooled" for name, title in CLASSIFIERS.items()}
    | _family("kdbbn")
)
UNDEFINED = "undefined"
Cell = str | int | float | Estimate | None


@dataclass(frozen=True)
class Table:
    """`name` is that of its CSV file."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    @property
    def texts(self) -> list[list[str]]:
        """Each cell, for a reader."""
        return [[shown(cell) for cell in row] for row in self.rows]

    def flat(self) -> tuple[list[str], list[list[object]]]:
        """For a spreadsheet: an estimate takes three columns, and numbers stay numbers."""
        header: list[str] = []
        for name, cell in zip(self.header, self.rows[0], strict=True):
            header += (
                [name, f"{name} low", f"{name} high"] if isinstance(cell, Estimate) else [name]
            )
        return header, [[value for cell in row for value in _values(cell)] for row in self.rows]


def shown(cell: Cell) -> str:
    """A cell as text."""
    if isinstance(cell, Estimate):
        ends = " ({:.3f} to {:.3f})".format(*cell.interval) if cell.interval else ""
        return shown(cell.value) + ends
    return UNDEFINED if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell)


def _values(cell: Cell) -> list[object]:
    values = (
        [cell.value, *(cell.interval or (None, None))] if isinstance(cell, Estimate) else [cell]
    )
    return [UNDEFINED if value is None else value for value in values]


def estimate(scores: Scores, metric: str) -> Estimate:
    """One of the overall metrics, with its interval."""
    return Estimate(value=getattr(scores, metric), interval=getattr(scores, f"{metric}_interval"))


def scored(results: Results) -> dict[str, Scores]:
    """The models that have scores, in the order in which they are shown."""
    return {name: results.models[name] for name in TITLES if name in results.models}


def headline(results: Results) -> Table:
    """A row for each model."""
    metrics = {
        "auc": "AUC",
        "accuracy": "Accuracy",
        "balanced_accuracy": "Balanced accuracy",
        "brier": "Brier score",
    }
    rows: list[list[Cell]] = [
        [TITLES[name], scores.lesions, *(estimate(scores, metric) for metric in metrics)]
        for name, scores in scored(results).items()
    ]
    return Table("scores", ["Model", "Lesions", *metrics.values()], rows)


def differences(results: Results) -> Table:
    """Paired differences."""
    rows: list[list[Cell]] = [
        [TITLES[name], TITLES[other], difference]
        for name, others in results.differences.items()
        for other, difference in others.items()
    ]
    return Table("differences", ["Model", "Against", "Difference in AUC"], rows)


def of_model(name: str, scores: Scores) -> list[Table]:
    """Its metrics by group, its confusion matrix, and the sites that chose to be named."""
    header = ["Group", "AUC", "Sensitivity", "Specificity", "Precision", "F1"]
    confusion = zip(scores.groups, scores.confusion, strict=False)
    return [
        Table(f"{name}_by_group", header, [[g, *by.values()] for g, by in scores.by_group.items()]),
        Table(
            f"{name}_confusion",
            ["True \\ assigned", *scores.groups],
            [[group, *row] for group, row in confusion],
        ),
        Table(
            f"{name}_by_site",
            ["Site", "Lesions", "AUC"],
            [[site, own.lesions, own.auc] for site, own in scores.by_site.items()],
        ),
    ]


def curves(name: str, scores: Scores) -> list[Table]:
    """The points of its three kinds of curve."""
    kinds = {
        "roc": (scores.roc, "1 - specificity", "Sensitivity"),
        "precision_recall": (scores.precision_recall, "Recall", "Precision"),
        "calibration": (scores.calibration, "Probability", "Observed share"),
    }
    return [
        Table(
            f"{name}_{kind}", ["Group", x, y], [[g, *p] for g, line in lines.items() for p in line]
        )
        for kind, (lines, x, y) in kinds.items()
    ]


def folds(results: Results) -> Table:
    """Each fold's own AUCs, if there is more than one."""
    names = [name for name in (*MODELS, *BRANCHES) if name in results.models]
    numbered = enumerate(results.folds if len(results.folds) > 1 else [], start=1)
    rows: list[list[Cell]] = [[n, *(fold.auc[name] for name in names)] for n, fold in numbered]
    return Table("folds", ["Fold", *(f"{TITLES[name]} AUC" for name in names)], rows)


def distillation(results: Results) -> Table:
    """In each fold, the student against teacher M2 on the validation patients."""
    rows: list[list[Cell]] = [
        [TITLES[name], number, d.public_scans, d.teacher_loss, d.student_loss, kept]
        for number, fold in enumerate(results.folds, start=1)
        for name, d in fold.distillation.items()
        for kept in ["student" if d.student_kept else "teacher M2"]
    ]
    header = ["Model", "Fold", "Public scans", "M2's validation loss", "Student's", "Kept"]
    return Table("distillation", header, rows)


def learning(results: Results) -> Table:
    """Each job's validation, round by round."""
    rows: list[list[Cell]] = [
        [number, job, step, found.loss, found.accuracy]
        for number, fold in enumerate(results.folds, start=1)
        for job, own in fold.learning.items()
        for step, found in enumerate(own.history)
    ]
    return Table("learning", ["Fold", "Job", "Round", "Validation loss", "Accuracy"], rows)
