"""The report's plots, as SVG."""

import io

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from shared_models.evaluation.metrics import Scores
from shared_models.evaluation.results import Learning

# Without `parse_math`, a dollar sign in a class's name stays a dollar sign.
_style = matplotlib.rc_context(
    {"text.parse_math": False, "svg.hashsalt": "lungfed", "font.size": 9}
)


@_style
def roc_figure(scores: Scores) -> bytes:
    """Each group against the rest."""
    axes = Figure(figsize=(3.1, 3.0), layout="constrained").subplots()
    axes.plot([0, 1], [0, 1], color="0.8", linestyle=":")
    lines = [axes.plot(*zip(*points, strict=True))[0] for points in scores.roc.values()]
    if lines:
        axes.legend(lines, list(scores.roc), loc="lower right", frameon=False)
    axes.set(xlabel="1 - specificity", ylabel="Sensitivity")
    return _svg(axes)


@_style
def learning_figure(learning: Learning) -> bytes:
    """Validation loss by round, with the round that was kept."""
    axes = Figure(figsize=(3.1, 2.1), layout="constrained").subplots()
    losses = [validation.loss for validation in learning.history]
    axes.plot(losses)
    axes.plot(learning.best_round, losses[learning.best_round], "o")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Round", ylabel="Validation loss")
    return _svg(axes)


def _svg(axes: Axes) -> bytes:
    axes.spines[["top", "right"]].set_visible(False)
    file = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
