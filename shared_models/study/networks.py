"""The study's tables for the two models and their distillation."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, StrictBool

from shared_models.study.section import Section

Model = Literal["ivista", "kdbbn"]
Share = Annotated[float, Field(ge=0, lt=1)]
# A bare timm name: its `hf-hub:` and `local-dir:` forms would make a site open a path or a host.
Backbone = Annotated[str, Field(pattern=r"^[a-z0-9_]+(\.[a-z0-9_]+)?$")]
Stride = Literal[8, 16, 32]
Extractor = Literal["crf", "sroi_black", "sroi_white", "crop_1", "crop_2", "crop_3"]
Groups = dict[str, tuple[str, ...]]


class Training(Section):
    """How one network is trained."""

    rounds: int = Field(ge=0, le=10_000)
    """Rounds at the sites, or epochs at the server."""
    epochs: int = Field(1, ge=1, le=1000)
    """Passes over a site's lesions in each round."""
    batch_size: int = Field(16, ge=1, le=100_000)
    """Lesions in a step."""
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    """Started afresh in each round. `sgd` has no momentum."""
    learning_rate: float = Field(gt=0, le=10)
    """The highest learning rate."""
    schedule: Literal["constant", "cosine"] = "cosine"
    """How the learning rate falls over the rounds."""
    weight_decay: float = Field(0.0, ge=0, le=10)
    """As the optimiser defines it."""
    patience: int = Field(0, ge=0)
    """Stop after this many rounds without a lower validation loss; 0 never stops early."""
    keep: Literal["best", "last"] = "best"
    """The round that is the result: that with the lowest validation loss, or the last."""
    augment: bool = True
    """Flip and rotate training images, where the network that reads them is trained."""


class Classifier(Training):
    """How a network with a last, classifying layer is trained."""

    trainable: Literal["all", "head"] = "all"
    """`head` trains that layer alone, on standardised features that are computed once; of a
    residual fusion, the weight of each branch. Under `default`, stating `all` for Swin or KDBBN,
    or `pretrained = false`, brings in settings that suit it."""


class Swin(Classifier):
    """The Swin branch."""

    backbone: Backbone = "swin_tiny_patch4_window7_224.ms_in1k"
    """A timm Swin, or `swin_demo`."""
    pretrained: StrictBool = True
    """Start from the backbone's published weights."""
    stride: Stride = 8
    """The backbone ends where its feature map is this many times smaller than the canvas."""
    slices: int = Field(3, ge=1, le=100)
    """Slices of a nodule that Swin reads, evenly spread."""
    outline: bool = True
    """Give the three colour channels the patch, the nodule alone and its mask."""
    dropout: Share = 0.1
    """Before the classifier."""


class CaeTransformer(Classifier):
    """The Transformer over the CAE's slice codes."""

    dropout: Share = 0.3
    """Inside each block."""


class Fusion(Classifier):
    """Criss-cross fusion."""

    residual: bool = True
    """Add the branches' own logits, so that the output isn't limited to values of V."""
    held_out: Share = 0.0
    """Share of training patients that only the fusion learns from; at 0 it shares them all."""


class Ivista(Section):
    """I-VISTA."""

    groups: Groups = Field(default_factory=dict)
    """Each output and the classes in it. Empty: the paper's groups, or one for each class."""
    swin: Swin = Swin(
        trainable="head",
        rounds=10,
        epochs=2,
        batch_size=32,
        optimiser="adam",
        learning_rate=1e-3,
        weight_decay=0.1,
        keep="last",
        dropout=0.0,
    )
    cae_pretraining: Training = Training(rounds=20, learning_rate=1e-3, batch_size=4)
    cae_finetuning: Training = Training(rounds=1, learning_rate=1e-4)
    cae: CaeTransformer = CaeTransformer(rounds=6, learning_rate=1e-3, weight_decay=0.05)
    radiomics: Training = Training(
        rounds=10,
        epochs=4,
        batch_size=32,
        optimiser="adam",
        learning_rate=0.007,
        weight_decay=0.05,
        keep="last",
    )
    fusion: Fusion = Fusion(rounds=3, epochs=2, learning_rate=1e-3, weight_decay=0.05)


class Kdbbn(Classifier):
    """KDBBN."""

    groups: Groups = Field(default_factory=dict)
    """Each output and the classes in it. Empty: the paper's groups, or one for each class."""
    representation: Backbone = "densenet121.ra_in1k"
    """A timm CNN, or `densenet_demo`."""
    rebalance: Backbone = "resnet18.a1_in1k"
    """A timm CNN, or `resnet_demo`."""
    stride: Stride = 16
    """Each backbone ends where its feature map is this many times smaller than the image."""
    pooling: Literal["avg", "max"] = "avg"
    """Of that map. `max` keeps a small nodule from being averaged away, if all layers train."""
    image: Extractor = "sroi_white"
    """What the representation branch trains on, and both branches predict from."""
    pretrained: StrictBool = True
    """Start from the backbones' published weights."""
    normalisation: Literal["frozen", "averaged"] = "frozen"
    """BatchNorm's statistics. Without pretrained weights, `frozen` means GroupNorm."""
    alpha: float = Field(0.4, ge=0, le=1)
    """Weight of the representation branch. At 1 or 0, one branch works alone."""
    alpha_schedule: Literal["fixed", "parabolic"] = "fixed"
    """`parabolic` trains with an alpha that falls from 1 towards 0 over the rounds."""
    beta: tuple[NonNegativeFloat, ...] = Field(
        (0.0, 0.5, 0.5, 0.0, 0.0, 0.0), min_length=6, max_length=6
    )
    """The rebalance branch's mix of CRF, black SROI, white SROI and the three crops."""
    gamma: tuple[NonNegativeFloat, ...] = ()
    """The rebalance branch's mix of groups. Empty: equal shares."""


class Distillation(Section):
    """Teacher M1, teacher M2 and the student."""

    models: tuple[Model, ...] = ("kdbbn",)
    """Which of the study's models are distilled. I-VISTA needs public scans with masks."""
    temperature: float = Field(5.0, gt=0, le=100)
    """Softens M1's labels and the student's answers."""
    teacher: Training = Training(
        rounds=2, optimiser="adam", learning_rate=1e-4, weight_decay=0.25, keep="last"
    )
    student: Training = Training(rounds=3, batch_size=32, optimiser="adam", learning_rate=1e-3)
