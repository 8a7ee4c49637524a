"""Saving the run's state after each round, and taking it up again."""

from pathlib import Path

from server.state import Record, RunState
from shared_models.errors import InputError
from shared_models.exchange.weights import Weights
from shared_models.storage import read_json, remove_partial_files, write_json
from shared_models.study.schema import Study

CHECKPOINT_FORMAT = 2
RECORD_FILE = "state.json"


def save_checkpoint(state: RunState, folder: Path) -> None:
    """Arrays are named by their digest and written first, so a crash spoils no earlier state."""
    ranges = Weights(state.ranges)
    stored = {_path(folder, arrays.digest): arrays for arrays in (ranges, *state.weights.values())}
    for path, arrays in stored.items():
        if not path.exists():
            arrays.write(path)
    content = {
        "record": state.record.model_dump(mode="json"),
        "weights": list(state.weights),
        "ranges": ranges.digest,
    }
    write_json(folder / RECORD_FILE, content, version=CHECKPOINT_FORMAT)
    for path in set(folder.glob(_path(folder, "?" * len(ranges.digest)).name)) - stored.keys():
        path.unlink()


def load_checkpoint(folder: Path, study: Study) -> RunState | None:
    """The state last saved in `folder`, if any."""
    if not (folder / RECORD_FILE).exists():
        return None
    remove_partial_files(folder)
    content = read_json(folder / RECORD_FILE, version=CHECKPOINT_FORMAT)
    record = Record.model_validate(content["record"])
    if record.protocol != study.protocol_digest:
        raise InputError(
            folder, "it holds a run of another study", "Undo the change, or use a new folder"
        )
    ranges, *weights = (
        Weights.read(_path(folder, digest), digest)
        for digest in (content["ranges"], *content["weights"])
    )
    return RunState(record, {one.digest: one for one in weights}, dict(ranges.arrays))


def _path(folder: Path, digest: str) -> Path:
    return folder / f"{digest}.safetensors"
