"""A draft of a paper's methods paragraph, filled in from a study and its results."""

from collections.abc import Iterator

from shared_models.evaluation.counts import REPLICATES
from shared_models.evaluation.results import Results
from shared_models.evaluation.tables import MODELS
from shared_models.preprocess.radiomics import feature_names
from shared_models.study.networks import Classifier, Model
from shared_models.study.schema import Study

METHODS = {"fedavg": "federated averaging", "fedprox": "FedProx", "fedadam": "FedAdam"}


def methods_paragraph(study: Study, results: Results) -> str:
    """Says only what this run did."""
    return " ".join([*_design(study, results), *describe_models(study), *_analysis(study, results)])


def describe_models(study: Study) -> Iterator[str]:
    """A sentence or two for each model."""
    if "ivista" in study.models:
        swin = study.ivista.swin
        yield (
            f"I-VISTA classified lesions as {_either(study, 'ivista')} by criss-cross attention"
            f"{', with a residual path,' * study.ivista.fusion.residual} over a Swin Transformer "
            f"({swin.backbone}; {_trained(swin, swin.pretrained)}), a CAE-Transformer and "
            f"{len(feature_names(study.preprocess))} radiomic features."
        )
    if "kdbbn" in study.models:
        kdbbn = study.kdbbn
        alpha = kdbbn.alpha if kdbbn.alpha_schedule == "fixed" else "scheduled"
        yield (
            f"KDBBN classified lesions as {_either(study, 'kdbbn')} with a representation branch "
            f"({kdbbn.representation}) and a rebalance branch ({kdbbn.rebalance}; "
            f"{_trained(kdbbn, kdbbn.pretrained)}; alpha {alpha})."
        )


def _either(study: Study, model: Model) -> str:
    *others, last = study.groups(model)
    return f"{', '.join(others)} or {last}"


def _trained(settings: Classifier, pretrained: bool) -> str:
    start = "pretrained" if pretrained else "not pretrained"
    layers = "all layers" if settings.trainable == "all" else "the last layer"
    return f"{start}, {layers} trained for up to {settings.rounds} rounds"


def _design(study: Study, results: Results) -> Iterator[str]:
    split, sites = study.split, {site for period in results.participation for site in period.sites}
    yield (
        f"Models were trained across {len(sites)} site{'s' * (len(sites) != 1)} with LungFed "
        f"{results.versions['lungfed']}, by {METHODS[study.federation.method]} under secure "
        "aggregation: no scan left a site, and the coordinator read only totals."
    )
    if split.cross_validate:
        repeated = f", repeated {split.repeats} times" * (split.repeats > 1)
        yield (
            f"Performance was estimated by {split.folds}-fold cross-validation over patients"
            f"{repeated} (seed {study.seed}), with the predictions of all folds pooled."
        )
    else:
        yield f"One patient in {split.folds}, drawn with seed {study.seed}, was held out to test."
    if privacy := results.privacy:
        yield (
            f"Each patient had differential privacy (epsilon {privacy.epsilon:g}, delta "
            f"{privacy.delta:g}), by DP-SGD with one gradient for each patient."
        )
    else:
        yield f"Of the other patients, {split.validation:.0%} were set aside for validation."
    if (share := study.simulation.labelled_share) < 1:
        yield f"The labels of {share:.0%} of the training patients were used."


def _analysis(study: Study, results: Results) -> Iterator[str]:
    for name, distilled in results.distillation.items():
        kept = sum(fold.distillation[name].student_kept for fold in results.folds)
        yield (
            f"A student of {MODELS[name]} was distilled on "
            f"{distilled.public_scans} unlabelled cases at temperature "
            f"{study.distillation.temperature:g}, and kept where it validated no worse than its "
            f"teacher ({kept} of {len(results.folds)} folds)."
        )
    if results.privacy:
        yield "AUC was estimated from noised histograms of five bins."
        return
    yield (
        "Probabilities were calibrated by Platt scaling on the validation patients, and a lesion "
        "was assigned to the class whose probability most exceeded its prevalence in training. "
        f"The 95% intervals, and those of paired differences, come from {REPLICATES} Poisson "
        "bootstrap replicates over patients."
    )
