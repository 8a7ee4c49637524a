"""The report's figures, as SVG."""

import io
import warnings
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from shared_models.evaluation.metrics import Estimate, Points, Scores
from shared_models.evaluation.results import Learning

WIDTH_INCHES = 9.6
LEARNING_COLUMNS = 4
INK = "#1f5fa8"
BOX = {"boxstyle": "round,pad=0.6", "facecolor": "#eef3f9", "edgecolor": "#7d93ad"}
# Without `parse_math`, a dollar sign in a class's name stays a dollar sign. Text stays text too,
# for the reader's own fonts to draw.
_style = matplotlib.rc_context(
    {
        "text.parse_math": False,
        "svg.hashsalt": "lungfed",
        "svg.fonttype": "none",
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
)


@_style
def curves_figure(scores: Scores) -> bytes:
    """ROC, precision-recall and calibration, each group against the rest."""
    figure = Figure(figsize=(WIDTH_INCHES, 3.0))
    figure.subplots_adjust(0.06, 0.15, 0.99, 0.91, wspace=0.28)
    panels: Sequence[tuple[str, Mapping[str, Points], str, str, Mapping[str, str]]] = (
        ("ROC", scores.roc, "1 - specificity", "Sensitivity", {}),
        ("Precision-recall", scores.precision_recall, "Recall", "Precision", {"ds": "steps-pre"}),
        ("Calibration", scores.calibration, "Probability", "Observed share", {"marker": "o"}),
    )
    for axes, (title, curves, x, y, look) in zip(figure.subplots(1, 3), panels, strict=True):
        axes.set(title=title, xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        lines = [axes.plot(*zip(*points, strict=True), **look)[0] for points in curves.values()]
        if curves is not scores.precision_recall:
            axes.plot([0, 1], [0, 1], color="0.7", linestyle=":", zorder=1)
        if not lines:
            axes.text(0.5, 0.6, "undefined", ha="center")
        elif curves is scores.roc:
            axes.legend(lines, list(curves), loc="lower right", frameon=False)
    return _svg(figure)


@_style
def auc_figure(aucs: Mapping[str, Estimate]) -> bytes:
    """Each AUC with its interval, from the top down."""
    height = 0.7 + 0.26 * len(aucs)
    figure = Figure(figsize=(WIDTH_INCHES, height))
    axes = figure.add_axes((0.27, 0.5 / height, 0.71, 1 - 0.6 / height))
    for row, auc in enumerate(aucs.values()):
        if auc.interval:
            axes.plot(auc.interval, (row, row), color=INK)
        if auc.value is not None:
            axes.plot(auc.value, row, "o", color=INK)
    axes.set_yticks(range(len(aucs)), list(aucs))
    axes.set(xlabel="AUC, with its 95% interval", ylim=(len(aucs) - 0.5, -0.5))
    axes.grid(axis="x", color="0.9")
    return _svg(figure)


@_style
def learning_figure(jobs: Mapping[str, Learning]) -> bytes:
    """Each job's validation loss by round, with the round that was kept."""
    rows = -(-len(jobs) // LEARNING_COLUMNS)
    figure = Figure(figsize=(WIDTH_INCHES, 2.0 * rows))
    figure.subplots_adjust(0.07, 0.22 / rows, 0.99, 1 - 0.13 / rows, wspace=0.35, hspace=0.65)
    for place, (name, learning) in enumerate(jobs.items(), start=1):
        axes = figure.add_subplot(rows, LEARNING_COLUMNS, place, title=name, xlabel="Round")
        losses = [validation.loss for validation in learning.history]
        axes.plot(losses, color=INK)
        axes.plot(learning.best_round, learning.best_loss, "o", color="#d9730d")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(3))
    return _svg(figure)


@_style
def flow_figure(steps: Sequence[tuple[str, str]], leaves: Sequence[str]) -> bytes:
    """Boxes down the middle, each with what leaves it on the right, over a row of `leaves`."""
    figure = Figure(figsize=(WIDTH_INCHES, 0.95 * (len(steps) + 1)))
    axes = figure.add_axes((0, 0, 1, 1), ylim=(len(steps) + 0.5, -0.5), xlim=(0, 1))
    axes.set_axis_off()

    def box(text: str, x: float, y: float, *corners: tuple[float, float]) -> None:
        axes.plot(*zip(*corners, (x, y), strict=True), color="#7d93ad", linewidth=1)
        axes.text(x, y, text, ha="center", va="center", bbox=BOX)

    for row, (step, leaving) in enumerate(steps):
        box(step, 0.45, row, (0.45, max(row - 1, 0)))
        if leaving:
            box(leaving, 0.82, row, (0.45, row))
    last = len(steps) - 1
    for column, leaf in enumerate(leaves):
        x = 0.45 + 0.17 * (column - (len(leaves) - 1) / 2)
        box(leaf, x, last + 1, (0.45, last), (0.45, last + 0.5), (x, last + 0.5))
    return _svg(figure)


def _svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()
