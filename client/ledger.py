"""The privacy that this site's patients have spent, over all its studies."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from client.folder import LEDGER_FILE
from client.policy import Policy
from shared_models.exchange.request import DeclinedError, Failure, Request
from shared_models.privacy.accounting import Budget, Charge, epsilon_of
from shared_models.storage import read_json, write_json
from shared_models.study.schema import Study

LEDGER_FORMAT = 1


class Ledger(BaseModel):
    """By run and fold, and then by the seal of each reply."""

    runs: dict[str, dict[str, list[Charge]]] = {}

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Empty, if the site has released nothing under differential privacy."""
        path = folder / LEDGER_FILE
        return cls.model_validate(read_json(path, version=LEDGER_FORMAT) if path.exists() else {})

    def epsilon(self, delta: float) -> float:
        """Spent so far."""
        return epsilon_of(self._charges().values(), delta)

    def epsilon_after(self, study: Study, delta: float) -> float:
        """At most, once a study that is being approved has run to its end."""
        runs, budget = self._charges(), Budget.of(study)
        for name in (f"{study.run_id}/{fold}" for fold in range(study.split.runs)):
            so_far = runs.get(name, [])
            runs[name] = budget.amended(so_far.count(budget.census), so_far.count(budget.test))
        return epsilon_of(runs.values(), delta)

    def _charges(self) -> dict[str, list[Charge]]:
        return {name: [*chain(*replies.values())] for name, replies in self.runs.items()}


def charge(folder: Path, request: Request, charges: Sequence[Charge], policy: Policy) -> None:
    """Enter a reply's cost before it is computed, or decline it at the site's limit.

    The journal releases one reply for a seal, however often it is asked, so a seal is charged once.
    """
    ledger = Ledger.read(folder)
    run = ledger.runs.setdefault(f"{request.run}/{request.fold}", {})
    run[request.seal.hex()] = list(charges)
    if (spent := ledger.epsilon(policy.delta)) > policy.max_epsilon:
        detail = (
            f"This round would bring epsilon to {spent:.3f}; the limit is {policy.max_epsilon}."
        )
        raise DeclinedError(Failure.BUDGET_SPENT, detail)
    write_json(folder / LEDGER_FILE, ledger.model_dump(mode="json"), version=LEDGER_FORMAT)
