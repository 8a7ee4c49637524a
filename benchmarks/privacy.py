"""What differential privacy and quantisation cost in AUC on the LIDC nodules.

python benchmarks/privacy.py lidc-nodules/cases.csv OUT [ROW...]

Each row trains a study, then scores its test patients exactly, with `predict`.
"""

import csv
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.metrics import roc_auc_score

import lungfed
from server.link import Link
from server.state import RunState
from shared_models.ct.sheet import read_sheet
from shared_models.exchange.codec import Change, Layout, Scale
from shared_models.exchange.weights import Floats, Weights
from shared_models.study.file import amend, read_study
from shared_models.study.plan import Job
from shared_models.study.schema import Study
from shared_models.training.runtime import Runtime
from simulations.setup import Setup
from simulations.sheets import write_sheet
from simulations.simulate import simulate

STUDIES = Path(__file__).parents[1] / "simulations" / "studies"
PRIVATE = read_study(STUDIES / "lidc-dp.toml")
# With the same patients set aside, so that every row tests the same ones.
PLAIN = amend(read_study(STUDIES / "lidc.toml"), {"simulation": PRIVATE.simulation.model_dump()})
ROWS = {
    **{f"epsilon-{e}": amend(PRIVATE, {"privacy": {"epsilon": e}}) for e in (1, 3, 8)},
    "none": PLAIN,
    "float32": PLAIN,
}


@contextmanager
def float32_averaging() -> Iterator[None]:
    """Pass the sites' changes to the server around the codec, and send whole weights back."""
    exact: dict[str, Floats] = {}
    encode = Scale.encode_change

    def keep(scale: Scale, after: Weights, before: Weights, share: float, rng: Any) -> Any:
        change = share * scale.layout.difference(after, before)
        exact[before.digest] = exact.get(before.digest, 0) + change
        return encode(scale, after, before, share, rng)

    def average(study: Study, state: RunState, job: Job, layout: Layout, totals: Any) -> None:
        progress = state.record.jobs[job.name]
        total = exact.pop(progress.current)
        with patch.object(Scale, "decode", lambda scale, codes: total):
            change = Change(np.empty(0, np.int8), layout.peaks(total), total[:0])
            progress.current = state.hold(change.apply(state.weights[progress.current], layout))
        progress.step += 1

    with (
        patch.object(Scale, "encode_change", keep),
        patch("server.rounds.aggregate", average),
        patch.object(Link, "offer"),
    ):
        yield


def measure(row: str, cases: Path, out: Path) -> None:
    study, folder = ROWS[row], out / row
    if not (folder / "metrics.json").exists():
        setup = Setup(study=study, out=folder, runtime=Runtime.choose(), cases=cases)
        with float32_averaging() if row == "float32" else nullcontext():
            simulate(replace(setup, cache=out / "cache"), say=lambda line: None)
    own = folder.glob("sites/*/runs/*/test_predictions.csv")
    tested = {line["case_id"] for file in own for line in read_rows(file)}
    test = [case for case in read_sheet(cases, study.labels).cases if case.case_id in tested]
    results = lungfed.load(folder).predict(write_sheet(folder / "test.xlsx", test)).results
    assert results
    rows = [line for line in read_rows(cases) if line["case_id"] in tested]
    diameter = roc_auc_score([r["label"] for r in rows], [float(r["diameter_mm"]) for r in rows])
    scores = results.models["ivista"]
    interval = " to ".join(f"{end:.3f}" for end in scores.auc_interval or ())
    print(f"{row:<10} AUC {scores.auc:.4f} ({interval}); diameter {diameter:.4f}; n {len(rows)}")


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


if __name__ == "__main__":
    for name in sys.argv[3:] or ROWS:
        measure(name, Path(sys.argv[1]), Path(sys.argv[2]))
