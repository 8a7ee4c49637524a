"""Everything that a site sends, field by field."""

from collections.abc import Callable

from shared_models.evaluation.counts import coarse_shape, histogram_shape
from shared_models.exchange.codec import Layout
from shared_models.exchange.request import Request, Task
from shared_models.exchange.vector import Encoding, Field, VectorFormat
from shared_models.preprocess.radiomics import feature_names
from shared_models.study.plan import Job, plan
from shared_models.study.schema import Study
from shared_models.study.splits import Split


def reply_format(request: Request, study: Study, layout: Callable[[Job], Layout]) -> VectorFormat:
    """The format of the reply to `request`. A task's fields are named `JOB/FIELD`."""
    jobs = plan(study)
    fields = _census_fields(study) if request.purpose == "census" else {}
    for task in request.tasks:
        job = jobs[task.job]
        own = _task_fields(task, study, len(study.groups(job.kind.model)), layout(job))
        fields |= {f"{task.job}/{name}": field for name, field in own.items()}
    return VectorFormat(fields, len(study.roster))


def _census_fields(study: Study) -> dict[str, Field]:
    fields = {"patients": Field(Encoding.COUNT, (len(Split),))}
    for model in study.models:
        fields[f"{model}/lesions"] = Field(Encoding.COUNT, (len(Split), len(study.groups(model))))
    if study.is_private:
        return fields
    fields["excluded"] = Field(Encoding.COUNT)
    if "ivista" in study.models:
        per_feature = Field(Encoding.REAL, (len(feature_names(study.preprocess)),))
        fields |= {"radiomics/sum": per_feature, "radiomics/squares": per_feature}
    return fields


def _task_fields(task: Task, study: Study, groups: int, layout: Layout) -> dict[str, Field]:
    fields = {}
    if not study.is_private:
        fields["confusion"] = Field(Encoding.COUNT, (groups, groups))
        if task.action == "test":
            fields["histogram"] = Field(Encoding.COUNT, histogram_shape(groups))
            fields["named"] = Field(Encoding.REAL, (len(study.roster), 2))
        else:
            fields["loss"] = Field(Encoding.REAL)
    elif task.action == "test":
        fields["histogram"] = Field(Encoding.COUNT, coarse_shape(groups))
    if task.action == "train":
        fields["change"] = Field(Encoding.CODE, (layout.size,))
        fields["saturated"] = Field(Encoding.COUNT, (len(layout.parameters),))
        fields["statistics"] = Field(Encoding.REAL, (layout.statistics_size,))
    return fields
