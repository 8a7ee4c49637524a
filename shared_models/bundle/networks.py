"""The network that a job trains, and the lesions that it reads."""

from collections.abc import Mapping, Sequence

from shared_models.ivista.autoencoder import Autoencoder
from shared_models.ivista.cae_transformer import FEATURES, CaeTransformer
from shared_models.ivista.fusion import CrissCrossFusion
from shared_models.ivista.radiomics import RadiomicsBranch
from shared_models.ivista.swin import SwinBranch
from shared_models.kdbbn.network import BilateralBranchNetwork
from shared_models.preprocess.cache import PreparedCase
from shared_models.preprocess.radiomics import feature_names
from shared_models.study.networks import Classifier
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
    Kind.FUSION: "patches",
    Kind.KDBBN: "extracts",
}


def build_network(study: Study, job: Job, pretrained: Pretrained | None = None) -> Network:
    """A new network. Only the server passes `pretrained`; all others load the weights it sends."""
    network, ivista = _whole_network(study, job, pretrained), study.ivista
    classifiers: dict[Kind, Classifier] = {
        Kind.SWIN: ivista.swin,
        Kind.CAE_TRANSFORMER: ivista.cae,
        Kind.FUSION: ivista.fusion,
        Kind.KDBBN: study.kdbbn,
    }
    if job.kind in classifiers and classifiers[job.kind].trainable == "head":
        network.requires_grad_(False)
        for parameter in network.last_layer():
            parameter.requires_grad_(True)
    return network


def _whole_network(study: Study, job: Job, pretrained: Pretrained | None) -> Network:
    ivista, preprocess = study.ivista, study.preprocess
    groups = len(study.groups(job.kind.model))
    match job.kind:
        case Kind.SWIN:
            source = pretrained if ivista.swin.pretrained else None
            canvas = preprocess.patch_size
            return SwinBranch(ivista.swin, canvas=canvas, groups=groups, pretrained=source)
        case Kind.AUTOENCODER:
            return Autoencoder(size=preprocess.cae_size, fine_tuning=job.starts_from is not None)
        case Kind.CAE_TRANSFORMER:
            slices = preprocess.max_slices
            return CaeTransformer(max_slices=slices, groups=groups, dropout=ivista.cae.dropout)
        case Kind.RADIOMICS:
            return RadiomicsBranch(features=len(feature_names(preprocess)), groups=groups)
        case Kind.FUSION:
            widths = {
                "radiomics": len(feature_names(preprocess)),
                "swin": backbone_width(ivista.swin.backbone),
                "cae": FEATURES,
            }
            return CrissCrossFusion(widths=widths, groups=groups, residual=ivista.fusion.residual)
        case Kind.KDBBN:
            source = pretrained if study.kdbbn.pretrained else None
            return BilateralBranchNetwork(study.kdbbn, groups=groups, pretrained=source)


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
