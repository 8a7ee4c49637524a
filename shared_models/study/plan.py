"""A study's plan: what is trained, where, on whom, and after what."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from shared_models.study.networks import Classifier, Model, Training
from shared_models.study.schema import Study
from shared_models.study.splits import Split

# Two weights, which need longer steps than the radiomic branch's many.
SIZE_TRAINING = Training(rounds=6, epochs=4, learning_rate=0.05, keep="last")


class Stage(StrEnum):
    """The parts of a study, in order."""

    CENSUS = "census"
    PRETRAINING = "pre-training"
    BRANCHES = "branches"
    FUSION = "fusion"
    DISTILLATION = "distillation"
    CALIBRATION = "calibration"
    EVALUATION = "evaluation"


class Kind(StrEnum):
    """The networks."""

    SWIN = "swin"
    AUTOENCODER = "autoencoder"
    CAE_TRANSFORMER = "cae"
    RADIOMICS = "radiomics"
    SIZE = "size"
    FUSION = "fusion"
    KDBBN = "kdbbn"

    @property
    def model(self) -> Model:
        """The model that this network is part of, or a baseline for."""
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
    fixed: bool = False
    """Never trained: its first weights are its result."""
    learns_from: tuple[Split, ...] = (Split.TRAIN,)
    starts_from: str | None = None
    """The job whose result gives the first weights."""
    frozen: tuple[str, ...] = ()
    """The jobs whose features this one reads, each after those that it reads itself."""
    backbone: str | None = None
    """If this job is only a network's last layer, the frozen job that is the rest of it."""
    scaled: bool = False
    """Whether its features' mean and standard deviation are measured before it trains."""
    mixed: bool = False
    """Whether its branches are weighed by their validation losses before it trains."""
    teacher: str | None = None
    """The job whose result labels the public scans."""
    rival: str | None = None
    """The job whose result replaces this one's, unless this one validates no worse."""
    scored: bool = False
    """Whether its result is scored on the test patients, under the job's name."""

    @property
    def needs(self) -> set[str]:
        """The jobs that must have ended."""
        named = {self.starts_from, self.teacher, self.rival, *self.frozen}
        return {name for name in named if name}


def plan(study: Study) -> dict[str, Job]:
    """The study's jobs by name, each after those it needs. A model's last job has its name."""
    jobs: list[Job] = []
    for model in study.models:
        *parts, whole = _ivista(study) if model == "ivista" else _kdbbn(study)
        jobs += parts + (_distillation(study, whole) if study.distils(model) else [whole])
    return {job.name: job for job in jobs}


def undistilled(jobs: Mapping[str, Job], model: Model) -> Job:
    """The job that first gives the whole of `model`, and that a site or a pool can run unaided."""
    return jobs.get(f"{model}_m1", jobs[model])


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

    def branch(kind: Kind, training: Training, *frozen: str) -> list[Job]:
        return _with_backbone(
            Job(
                name=kind.value,
                stage=Stage.BRANCHES,
                kind=kind,
                training=training,
                frozen=frozen,
                scaled=kind is not Kind.SWIN,
                # Each further histogram would need more noise on all of them.
                scored=not study.is_private,
            )
        )

    parts = [
        finetuning,
        *branch(Kind.SWIN, settings.swin),
        *branch(Kind.CAE_TRANSFORMER, settings.cae, finetuning.name),
        *branch(Kind.RADIOMICS, settings.radiomics),
    ]
    fusion = Job(
        name="ivista",
        stage=Stage.FUSION,
        kind=Kind.FUSION,
        training=settings.fusion,
        learns_from=(Split.FUSION if settings.fusion.held_out else Split.TRAIN,),
        frozen=tuple(part.name for part in parts),
        mixed=settings.fusion.residual and not study.is_private,
        scored=True,
    )
    if study.baselines.size and not study.is_private:
        parts += branch(Kind.SIZE, SIZE_TRAINING)
    return [*([pretraining] if pretrained else []), *parts, fusion]


def _kdbbn(study: Study) -> list[Job]:
    return _with_backbone(
        Job(
            name="kdbbn",
            stage=Stage.BRANCHES,
            kind=Kind.KDBBN,
            training=study.kdbbn,
            learns_from=(Split.TRAIN, Split.FUSION),
            scored=True,
        )
    )


def _with_backbone(job: Job) -> list[Job]:
    """A last layer that trains alone is a job of its own. The rest of its network then travels
    once, and reads each lesion once."""
    if not (isinstance(job.training, Classifier) and job.training.trainable == "head"):
        return [job]
    name, idle = f"{job.name}_backbone", job.training.model_copy(update={"rounds": 0})
    backbone = replace(job, name=name, training=idle, fixed=True, scaled=False, scored=False)
    return [backbone, replace(job, backbone=name, frozen=(*job.frozen, name), scaled=True)]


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
        scaled=False,
        mixed=False,
    )
    student = replace(
        m2,
        name=f"{whole.name}_student",
        training=settings.student,
        at_server=True,
        starts_from=m2.name,
        teacher=m1.name,
    )
    check = replace(
        m2,
        name=whole.name,
        training=settings.student.model_copy(update={"rounds": 0}),
        starts_from=student.name,
        rival=m2.name,
    )
    return [m1, m2, student, check]
