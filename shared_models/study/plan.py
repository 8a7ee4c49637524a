"""A study's plan: what is trained, where, on whom, and after what."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from shared_models.study.networks import Model, Training
from shared_models.study.schema import Study
from shared_models.study.splits import Split


class Stage(StrEnum):
    """The parts of a study, in order."""

    CENSUS = "census"
    PRETRAINING = "pre-training"
    BRANCHES = "branches"
    FUSION = "fusion"
    DISTILLATION = "distillation"
    EVALUATION = "evaluation"


class Kind(StrEnum):
    """The networks."""

    SWIN = "swin"
    AUTOENCODER = "autoencoder"
    CAE_TRANSFORMER = "cae_transformer"
    RADIOMICS = "radiomics"
    FUSION = "fusion"
    KDBBN = "kdbbn"

    @property
    def model(self) -> Model:
        """The model that this network is part of."""
        return "kdbbn" if self is Kind.KDBBN else "ivista"


@dataclass(frozen=True, kw_only=True)
class Job:
    """One network's training. Other jobs, named here, must have ended before it starts."""

    name: str
    stage: Stage
    kind: Kind
    training: Training
    at_server: bool = False
    """Trained on the public scans, not at the sites."""
    learns_from: tuple[Split, ...] = (Split.TRAIN,)
    starts_from: str | None = None
    """The job whose result gives the first weights."""
    frozen: Mapping[Kind, str] = field(default_factory=dict)
    """The networks whose features this one reads, and the jobs that train them."""
    teacher: str | None = None
    """The job whose result labels the public scans."""
    rival: str | None = None
    """The job whose result replaces this one's, unless this one validates no worse."""
    scored: bool = False
    """Whether its result is scored on the test patients, under the job's name."""

    @property
    def needs(self) -> set[str]:
        """The jobs that must have ended."""
        named = {self.starts_from, self.teacher, self.rival, *self.frozen.values()}
        return {name for name in named if name}


def plan(study: Study) -> dict[str, Job]:
    """The study's jobs by name, each after those it needs. A model's last job has its name."""
    jobs: list[Job] = []
    for model in study.models:
        *parts, whole = _ivista(study) if model == "ivista" else [_kdbbn(study)]
        jobs += parts + (_distillation(study, whole) if study.distils(model) else [whole])
    return {job.name: job for job in jobs}


def _ivista(study: Study) -> list[Job]:
    settings = study.ivista
    pretraining = Job(
        name="cae_pretraining",
        stage=Stage.PRETRAINING,
        kind=Kind.AUTOENCODER,
        training=settings.cae_pretraining,
        at_server=True,
    )
    pretrained = settings.cae_pretraining.rounds > 0
    finetuning = Job(
        name="cae_finetuning",
        stage=Stage.BRANCHES,
        kind=Kind.AUTOENCODER,
        training=settings.cae_finetuning,
        starts_from=pretraining.name if pretrained else None,
    )
    codes = {Kind.AUTOENCODER: finetuning.name}
    # Each further histogram would need more noise on all of them.
    scored = not study.is_private
    branches = [
        Job(name=name, stage=Stage.BRANCHES, kind=kind, training=how, frozen=frozen, scored=scored)
        for name, kind, how, frozen in (
            ("swin", Kind.SWIN, settings.swin, {}),
            ("cae", Kind.CAE_TRANSFORMER, settings.cae, codes),
            ("radiomics", Kind.RADIOMICS, settings.radiomics, {}),
        )
    ]
    fusion = Job(
        name="ivista",
        stage=Stage.FUSION,
        kind=Kind.FUSION,
        training=settings.fusion,
        learns_from=(Split.FUSION if settings.fusion.held_out else Split.TRAIN,),
        frozen=codes | {branch.kind: branch.name for branch in branches},
        scored=True,
    )
    return [*([pretraining] if pretrained else []), finetuning, *branches, fusion]


def _kdbbn(study: Study) -> Job:
    return Job(
        name="kdbbn",
        stage=Stage.BRANCHES,
        kind=Kind.KDBBN,
        training=study.kdbbn,
        learns_from=(Split.TRAIN, Split.FUSION),
        scored=True,
    )


def _distillation(study: Study, whole: Job) -> list[Job]:
    """KDBBN's Figure 8, for either model."""
    settings = study.distillation
    m1 = replace(whole, name=f"{whole.name}_m1", scored=False)
    m2 = replace(
        whole,
        name=f"{whole.name}_teacher",
        stage=Stage.DISTILLATION,
        training=settings.teacher,
        starts_from=m1.name,
    )
    student = replace(
        m2,
        name=f"{whole.name}_student",
        training=settings.student,
        at_server=True,
        starts_from=m2.name,
        teacher=m1.name,
        scored=False,
    )
    check = replace(
        m2,
        name=whole.name,
        training=settings.student.model_copy(update={"rounds": 0}),
        starts_from=student.name,
        rival=m2.name,
    )
    return [m1, m2, student, check]
