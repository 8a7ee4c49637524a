"""The site's own conditions, which nothing from the coordinator can change."""

from pathlib import Path
from typing import Self

import tomli_w
from pydantic import Field, ValidationError

from client.folder import POLICY_FILE
from shared_models.storage import write_atomically
from shared_models.study.file import key_errors, read_stated
from shared_models.study.schema import Study
from shared_models.study.section import Section


class Policy(Section):
    """`policy.toml` in the site's folder."""

    min_sites: int = Field(3, ge=1)
    """The fewest sites over which the coordinator may read a total."""
    min_patients: int = Field(10, ge=0)
    """The fewest patients that this site must have, for each of the study's models."""
    require_dp: bool = False
    """Refuse any study without differential privacy."""
    max_epsilon: float = Field(10.0, gt=0)
    """The most that all of this site's private studies together may spend."""
    delta: float = Field(1e-5, gt=0, le=0.01)
    """The delta at which max_epsilon is reckoned."""
    share_metrics: bool = False
    """Let the report show this site's own test AUC under its name. Never under DP."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The defaults, if the site has no policy file."""
        path = folder / POLICY_FILE
        try:
            return cls.model_validate(read_stated(path) if path.exists() else {})
        except ValidationError as error:
            raise key_errors(path, error, cls().model_dump()) from error

    def write(self, folder: Path) -> None:
        """With each key explained."""
        keys = (
            f"# {type(self).model_fields[name].description}\n{tomli_w.dumps({name: value})}"
            for name, value in self
        )
        write_atomically(folder / POLICY_FILE, "\n".join(keys))

    def objections(self, study: Study) -> list[str]:
        """Why this site won't take part, as far as the study alone shows."""
        found = []
        if (sites := len(study.roster)) < self.min_sites:
            found.append(
                f"Totals would be over {sites} sites, and min_sites is {self.min_sites}. To accept "
                f"that, approve with --min-sites {sites}."
            )
        if self.require_dp and not study.is_private:
            found.append("The study has no differential privacy, and require_dp is true.")
        return found
