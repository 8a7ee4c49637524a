"""Everything that a site sends, field by field."""

from shared_models.bundle.workbench import Workbench
from shared_models.evaluation.counts import COARSE_EDGES, count_shapes, histogram_shape
from shared_models.exchange.request import Request, Task
from shared_models.exchange.vector import Encoding, Field, VectorFormat
from shared_models.preprocess.scanner import MAKERS, SPACINGS
from shared_models.study.schema import Study
from shared_models.study.splits import Split


def reply_format(request: Request, bench: Workbench) -> VectorFormat:
    """The format of the reply to `request`. A task's fields are named `TASK/FIELD`."""
    fields = _census_fields(bench.study) if request.purpose == "census" else {}
    for task in request.tasks:
        fields |= {f"{task.name}/{name}": f for name, f in _task_fields(task, bench).items()}
    return VectorFormat(fields, len(bench.study.roster))


def _census_fields(study: Study) -> dict[str, Field]:
    shapes: dict[str, tuple[int, ...]] = {"patients": (len(Split),)}
    for model in study.models:
        shapes[f"{model}/lesions"] = (len(Split), len(study.groups(model)))
    if not study.is_private:
        shapes |= {"excluded": (), "spacings": (len(SPACINGS),), "makers": (len(MAKERS),)}
    return {name: Field(Encoding.COUNT, shape) for name, shape in shapes.items()}


def _task_fields(task: Task, bench: Workbench) -> dict[str, Field]:
    study, job = bench.study, bench.jobs[task.job]
    groups = len(study.groups(job.kind.model))
    validation = {
        "confusion": Field(Encoding.COUNT, (groups, groups)),
        "loss": Field(Encoding.REAL),
    }
    scores = {name: Field(Encoding.COUNT, shape) for name, shape in count_shapes(groups).items()}
    match task.action:
        case "measure":
            return {"sums": Field(Encoding.REAL, (3, len(bench.network(job).mean)))}
        case "validate":
            return validation
        case "train":
            layout = bench.layout(job)
            return ({} if study.is_private else validation) | {
                "change": Field(Encoding.CODE, (layout.size,)),
                "saturated": Field(Encoding.COUNT, (len(layout.parameters),)),
                "statistics": Field(Encoding.REAL, (layout.statistics_size,)),
            }
        case "calibrate":
            return {"histogram": Field(Encoding.COUNT, histogram_shape(groups))}
        case "test" if study.is_private:
            return {"histogram": Field(Encoding.COUNT, histogram_shape(groups, COARSE_EDGES))}
        case "test":
            return scores | {"named": Field(Encoding.REAL, (len(study.roster), 2))}
        case "alone":
            return scores
