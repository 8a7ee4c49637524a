"""The network that a job trains, and the lesions that it reads."""

from collections.abc import Mapping, Sequence

from shared_models.ivista.autoencoder import Autoencoder
from shared_models.ivista.cae_transformer import FEATURES, CaeTransformer
from shared_models.ivista.fusion import BRANCHES, CrissCrossFusion
from shared_models.ivista.linear import LinearBranch
from shared_models.ivista.swin import SwinBranch
from shared_models.kdbbn.head import BilateralHead
from shared_models.kdbbn.network import BilateralBranchNetwork
from shared_models.preprocess.cache import PreparedCase
from shared_models.preprocess.radiomics import feature_names
from shared_models.study.plan import Job, Kind
from shared_models.study.schema import Study
from shared_models.training.backbones import Pretrained, backbone_width
from shared_models.training.batches import UNLABELLED, Example
from shared_models.training.network import Network

# The cached input without which a lesion is of no use to a network.
NEEDED_INPUT: Mapping[Kind, str] = {
    Kind.SWIN: "patches",
    Kind.AUTOENCODER: "lung_slices",
    Kind.CAE_TRANSFORMER: "patches",
    Kind.RADIOMICS: "radiomics",
    Kind.SIZE: "radiomics",
    Kind.FUSION: "patches",
    Kind.KDBBN: "extracts",
}


def build_network(study: Study, job: Job, pretrained: Pretrained | None = None) -> Network:
    """A new network. Only the server passes `pretrained`; all others load the weights it sends."""
    ivista, kdbbn, preprocess = study.ivista, study.kdbbn, study.preprocess
    groups = len(study.groups(job.kind.model))
    match job.kind:
        case Kind.RADIOMICS:
            width = _width(study, job.kind)
            return LinearBranch(job.kind, source="radiomics", width=width, groups=groups)
        case Kind.SIZE:
            return LinearBranch(job.kind, source="log_diameter", width=1, groups=groups)
        case Kind.SWIN | Kind.CAE_TRANSFORMER if job.backbone:
            width = _width(study, job.kind)
            return LinearBranch(job.kind, source=f"{job.kind}.vector", width=width, groups=groups)
        case Kind.SWIN:
            source = pretrained if ivista.swin.pretrained else None
            canvas = preprocess.patch_size
            return SwinBranch(ivista.swin, canvas=canvas, groups=groups, pretrained=source)
        case Kind.AUTOENCODER:
            return Autoencoder(size=preprocess.cae_size, fine_tuning=job.starts_from is not None)
        case Kind.CAE_TRANSFORMER:
            slices = preprocess.max_slices
            return CaeTransformer(max_slices=slices, groups=groups, dropout=ivista.cae.dropout)
        case Kind.FUSION:
            widths = {name: _width(study, Kind(name)) for name in BRANCHES}
            return CrissCrossFusion(ivista.fusion, widths=widths, groups=groups)
        case Kind.KDBBN if job.backbone:
            both = (kdbbn.representation, kdbbn.rebalance)
            sizes = [backbone_width(name, kdbbn.stride) for name in both]
            return BilateralHead(kdbbn, widths=sizes, groups=groups)
        case Kind.KDBBN:
            source = pretrained if kdbbn.pretrained else None
            return BilateralBranchNetwork(kdbbn, groups=groups, pretrained=source)


def _width(study: Study, branch: Kind) -> int:
    if branch is Kind.SWIN:
        return backbone_width(study.ivista.swin.backbone, study.ivista.swin.stride)
    return len(feature_names(study.preprocess)) if branch is Kind.RADIOMICS else FEATURES


def usable(cases: Sequence[PreparedCase], job: Job) -> list[PreparedCase]:
    """The cases that have what `job` reads: a lesion without a mask is KDBBN's alone."""
    return [case for case in cases if NEEDED_INPUT[job.kind] in case.inputs]


def as_examples(cases: Sequence[PreparedCase], study: Study, job: Job) -> list[Example]:
    """One example for each case, in order."""
    groups = study.groups(job.kind.model).values()
    targets = {name: index for index, group in enumerate(groups) for name in group}
    patients: dict[str, int] = {}
    return [
        Example(
            file=case.file,
            patient=patients.setdefault(case.patient_id, len(patients)),
            target=UNLABELLED if case.label is None else targets[case.label],
        )
        for case in cases
    ]
