"""The LIDC-IDRI study at three sites, from starting the processes to a validation AUC.

Ours is the whole study, reports included. The peer trains the Swin branch alone, and stops when it
has reached our AUC or after `MOST_ROUNDS`. Both start from prepared cohorts.
"""

import json
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.torch import save_file
from sklearn.metrics import roc_auc_score

from benchmarks.federations import flower, plain_study
from benchmarks.federations.parties import REPOSITORY, SITES, isolated_parties
from benchmarks.plain import PlainSwin
from benchmarks.row import Comparison, Options
from shared_models.bundle.lesions import split_cases, targets_of
from shared_models.bundle.model import SavedModel
from shared_models.bundle.workbench import Workbench
from shared_models.preprocess.cache import PreparedCase
from shared_models.study.file import read_study
from shared_models.study.plan import plan
from shared_models.study.splits import Split
from shared_models.terminal import silent
from shared_models.training.runtime import Runtime
from simulations import flower_engine
from simulations.setup import Prepared, Setup, prepare

MOST_ROUNDS = 1
ROUND_LIMIT_S = 3600.0


def measure(options: Options) -> Comparison:
    """If the peer has not reached our AUC, its time is a lower bound."""
    setup = Setup(
        study=read_study(REPOSITORY / "simulations/studies/lidc.toml"),
        out=options.work / "study",
        runtime=Runtime.choose("cpu"),
        cases=options.data_path("lidc-nodules/cases.csv"),
        sites=len(SITES),
    )
    prepared = prepare(setup, setup.study, silent, print)
    with isolated_parties(options.work) as parties:
        # The peer's namespaces come first, so that a machine without them costs no time.
        ours, aucs = _ours(setup, prepared)
        folder = options.work / "plain"
        app = _plain_app(prepared, folder)
        started, reached = time.time(), []
        flower.launch(parties, app=app)
        for step in range(1, MOST_ROUNDS + 1):
            files = [folder / f"scores-{step}-{site}.json" for site in range(len(SITES))]
            parties.wait_until(partial(_are_written, files), limit_s=ROUND_LIMIT_S)
            found = [json.loads(file.read_text()) for file in files]
            pooled = (np.concatenate([one[key] for one in found]) for key in ("targets", "scores"))
            reached.append(roc_auc_score(*pooled))
            if reached[-1] >= aucs["ivista"]:
                break
    note = (
        f"validation AUC {aucs['ivista']:.3f}, its Swin branch {aucs['swin']:.3f}; the peer by "
        f"round: {', '.join(f'{auc:.3f}' for auc in reached)}"
    )
    note += ", so the ratio is a lower bound" * bool(reached[-1] < aucs["ivista"])
    theirs = max(one["time"] for one in found) - started
    return Comparison(ours=ours, theirs=theirs, unit="s", note=note)


def _are_written(files: Sequence[Path]) -> bool:
    return all(file.exists() and file.read_text().endswith("}") for file in files)


def _ours(setup: Setup, prepared: Prepared) -> tuple[float, dict[str, float]]:
    flower_engine.set_up(setup, prepared, silent)
    started = time.perf_counter()
    flower_engine.run_parties(setup, prepared, silent)
    seconds, model = time.perf_counter() - started, SavedModel.load(setup.out)
    bench = Workbench(model.study, setup.runtime)
    cases = [case for one in _by_site(prepared, Split.VALIDATION) for case in one]
    aucs = {}
    for job in (bench.jobs["ivista"], bench.jobs["swin"]):
        logits = bench.logits(job, cases, model.weights[job.name], model.weights)
        aucs[job.name] = roc_auc_score(targets_of(cases, model.study, job), np.diff(logits)[:, 0])
    return seconds, aucs


def _by_site(prepared: Prepared, split: Split) -> list[Sequence[PreparedCase]]:
    return [split_cases(prepared.study, one.cases, 0)[split] for one in prepared.cohorts.values()]


def _plain_app(prepared: Prepared, folder: Path) -> flower.App:
    study, backbone = prepared.study, prepared.study.ivista.swin.backbone
    folder.mkdir()
    save_file(PlainSwin(backbone, pretrained=True).state_dict(), folder / "first.safetensors")
    lesions = {
        split.value: [
            [
                (str(c.file), t)
                for c, t in zip(cases, targets_of(cases, study, plan(study)["swin"]), strict=True)
            ]
            for cases in _by_site(prepared, split)
        ]
        for split in (Split.TRAIN, Split.VALIDATION)
    }
    (folder / "lesions.json").write_text(json.dumps(lesions))
    return flower.App(
        model=f"{plain_study.__name__}:model",
        train=f"{plain_study.__name__}:train",
        evaluate=f"{plain_study.__name__}:evaluate",
        rounds=MOST_ROUNDS,
        settings={"folder": str(folder), "backbone": backbone},
    )
