"""A study: everything that the parties must agree on."""

import hashlib
import json
import re
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from shared_models.study.experiments import Baselines, Federation, Simulation, Splitting
from shared_models.study.networks import Distillation, Groups, Ivista, Kdbbn, Model
from shared_models.study.preprocessing import Preprocess
from shared_models.study.privacy import Privacy
from shared_models.study.section import Section

MAX_SITES = 128
PAPER_CLASSES = ("AAH", "AIS", "MIA", "IAC")
PAPER_ALIASES = {"IPA": "IAC"}
PAPER_GROUPS: dict[Model, Groups] = {
    "ivista": {"G1": ("AAH", "AIS", "MIA"), "G2": ("IAC",)},
    "kdbbn": {"AIS": ("AAH", "AIS"), "MIA": ("MIA",), "IAC": ("IAC",)},
}
# Names are shown in the terminal of whoever approves the study, which these would rewrite.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _plain(name: str) -> str:
    if CONTROL_CHARACTERS.search(name):
        raise ValueError(f"{name!r} holds a control character; take it out")
    return name


Name = Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_plain)]


class Member(Section):
    """A site on the roster."""

    name: Name
    """What reports call the site."""
    node_key: str = Field("", max_length=1000)
    """The public key with which it signs in."""
    masking_key: str = Field("", max_length=1000)
    """Its public X25519 key, for agreeing secrets with other sites."""


class Study(Section):
    """The study file."""

    format: Literal[1] = 1
    """The version of this file's format."""
    name: Name = "study"
    """The title of the report."""
    recipe: Literal["paper", "default", "demo"] = "default"
    """Where every key that the file leaves out comes from."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Fixes the split, the first weights and the order of training."""
    synthetic: bool = False
    """Mark every output as coming from synthetic scans."""
    models: tuple[Model, ...] = Field(("ivista", "kdbbn"), min_length=1)
    """The models to train."""
    classes: tuple[Name, ...] = Field(PAPER_CLASSES, min_length=2, max_length=20)
    """The labels that a cases sheet may hold, the gravest last: heat maps are of that one."""
    aliases: dict[Name, Name] = Field(default_factory=dict)
    """Other names for classes. IPA is always IAC."""
    split: Splitting = Splitting()
    preprocess: Preprocess = Preprocess()
    ivista: Ivista = Ivista()
    kdbbn: Kdbbn = Kdbbn(
        trainable="head",
        rounds=12,
        epochs=3,
        batch_size=24,
        optimiser="adam",
        learning_rate=1e-3,
        weight_decay=0.25,
        keep="last",
    )
    distillation: Distillation = Distillation()
    federation: Federation = Federation()
    baselines: Baselines = Baselines()
    privacy: Privacy = Privacy()
    simulation: Simulation = Simulation()
    roster: tuple[Member, ...] = Field((), max_length=MAX_SITES)
    """The sites. `flwr server admit`, or a simulation, fills it in."""
    amendment: int = Field(0, ge=0)
    """Counts the packages that the coordinator has issued before this one."""

    @property
    def labels(self) -> dict[str, str]:
        """Every label that a sheet may hold, and the class that it means."""
        known = {name: c for name, c in PAPER_ALIASES.items() if c in self.classes}
        return known | {name: name for name in self.classes} | self.aliases

    def groups(self, model: Model) -> Groups:
        """A model's outputs, in order, and the classes in each."""
        if stated := (self.ivista if model == "ivista" else self.kdbbn).groups:
            return stated
        if set(self.classes) == set(PAPER_CLASSES):
            return PAPER_GROUPS[model]
        return {name: (name,) for name in self.classes}

    def distils(self, model: Model) -> bool:
        """Whether `model` is trained and then distilled."""
        return model in self.models and model in self.distillation.models

    @property
    def is_private(self) -> bool:
        """Whether all that leaves a site is under differential privacy."""
        return self.privacy.epsilon > 0

    @property
    def run_id(self) -> str:
        """A protocol is run once; amendments belong to its run."""
        return self.protocol_digest[:16]

    @property
    def preprocessing_digest(self) -> str:
        """Keys the cache."""
        return _digest([sorted(self.models), self.preprocess.model_dump(mode="json")])

    @property
    def protocol_digest(self) -> str:
        """Keys the checkpoints."""
        return _digest(self.model_dump(mode="json", exclude={"roster", "amendment"}))

    @property
    def digest(self) -> str:
        """The protocol and the roster: what a hospital approves."""
        return _digest(self.model_dump(mode="json"))

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        problems = [
            f"{key}: {name!r} is there twice; keep one"
            for key, names in {
                "models": self.models,
                "classes": [name.strip().casefold() for name in (*self.classes, *self.aliases)],
                "roster": [member.name for member in self.roster],
                "roster.masking_key": [m.masking_key for m in self.roster if m.masking_key],
            }.items()
            for name, count in Counter(names).items()
            if count > 1
        ]
        known = ", ".join(self.classes)
        problems += [
            f"aliases.{alias}: {name!r} is not a class; use one of {known}"
            for alias, name in self.aliases.items()
            if name not in self.classes
        ]
        for model in self.models:
            groups = list(self.groups(model).values())
            grouped = sorted(name for group in groups for name in group)
            if grouped != sorted(self.classes) or len(groups) < 2 or not all(groups):
                problems.append(
                    f"{model}.groups: make two or more groups that hold each of {known} once"
                )
        gamma = self.kdbbn.gamma
        if gamma and (len(gamma) != len(self.groups("kdbbn")) or not all(gamma)):
            problems.append("kdbbn.gamma: give one share above 0 for each of KDBBN's groups")
        if not any(self.kdbbn.beta):
            problems.append("kdbbn.beta: give at least one extractor a share above 0")
        if self.is_private and any(map(self.distils, self.models)):
            problems.append(
                "distillation.models: leave it empty under differential privacy, where no "
                "validation leaves the sites and so no student can be checked"
            )
        if self.simulation.classifiers and "ivista" not in self.models:
            problems.append("simulation.classifiers: they read radiomics, so add ivista to models")
        if self.is_private and (self.simulation.pooled or self.simulation.classifiers):
            problems.append(
                "simulation: pooled and classifiers can't be compared with noised scores; run them "
                "in a study without privacy.epsilon"
            )
        if self.is_private and self.baselines.alone:
            problems.append(
                "baselines.alone: set it false under differential privacy, since the scores of a "
                "model that trains without noise tell of its training patients"
            )
        if self.is_private and self.kdbbn.alpha_schedule != "fixed":
            problems.append(
                'kdbbn.alpha_schedule: use "fixed" under differential privacy, where no validation '
                "can calibrate its probabilities"
            )
        if self.is_private and "kdbbn" in self.models and self.kdbbn.normalisation != "frozen":
            problems.append('kdbbn.normalisation: use "frozen" under differential privacy')
        if problems:
            raise ValueError("\n".join(problems))
        return self


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
