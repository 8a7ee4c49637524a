"""What the models said of one case, as its page and the index show it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shared_models.ct.case import Case
from shared_models.explain.unlike import Features

INDEX_PAGE = "index.html"
CASES_FOLDER = "cases"
MAX_ID_IN_NAME = 48


@dataclass(frozen=True, kw_only=True, eq=False)
class Findings:
    """Small, since every case's is held at once: images stay on disk."""

    number: int
    """The case's place among those scored, from 1."""
    case: Case
    probabilities: Mapping[str, Mapping[str, float]]
    """By model and group. A model that can't read the case is left out."""
    assigned: Mapping[str, str | None]
    flags: Sequence[str] = ()
    radiomics: Features | None = None
    patch_shares: Sequence[float | None] = ()
    activations: Path | None = None
    """Of KDBBN's last group. A milder one is told by what is absent, which lies nowhere."""

    @property
    def stem(self) -> str:
        """Starts the names of the case's files, and is safe and unique whatever the id."""
        plain = re.sub(r"[^A-Za-z0-9_]+", "-", self.case.case_id)
        return f"{self.number:04}-{plain.strip('-')[:MAX_ID_IN_NAME]}".rstrip("-")

    @property
    def page(self) -> str:
        """The name of the case's page, within `CASES_FOLDER`."""
        return f"{self.stem}.html"

    @property
    def gravest(self) -> str:
        """The group that the heat map is of."""
        return list(self.probabilities["kdbbn"])[-1]

    def answer(self, model: str) -> str:
        """The group that a model which can read the case assigns it to."""
        return str(self.assigned[model])
