"""Parcels and replies as Flower records: one flat buffer a message, since Flower pays per array."""

from importlib.metadata import version
from typing import Any, TypeVar

import safetensors.numpy
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from shared_models.exchange.codec import Change
from shared_models.exchange.request import (
    DeclinedError,
    Digest,
    Failure,
    Parcel,
    Request,
    Strict,
    Update,
)
from shared_models.exchange.vector import Values
from shared_models.exchange.weights import Weights

VERSION = version("lungfed")
MESSAGE_TYPE = "train"
# Tells a site that the run is over; its content is a `farewell_content`.
FAREWELL_TYPE = "query"

Record = TypeVar("Record", ArrayRecord, ConfigRecord)


class _Header(Strict):
    request: Request
    deliveries: dict[Digest, tuple[str, Digest] | None]
    """For an update, its job and base; None for whole weights."""


def buffer_content(buffer: bytes) -> RecordDict:
    """The content of a reply."""
    array = Array(dtype="uint8", shape=(len(buffer),), stype="bytes", data=buffer)
    return RecordDict({"arrays": ArrayRecord({"buffer": array})})


def buffer_of(content: RecordDict) -> bytes:
    """What `buffer_content` was given. Raises `KeyError` for other content."""
    return _record(content, "arrays", ArrayRecord)["buffer"].data


def parcel_content(parcel: Parcel) -> RecordDict:
    """The content of a request."""
    arrays: Values = {f"ranges/{job}": ranges for job, ranges in parcel.ranges.items()}
    listed: dict[str, tuple[str, str] | None] = {}
    for digest, sent in parcel.deliveries.items():
        parts: Any = vars(sent.change) if isinstance(sent, Update) else sent.arrays
        arrays |= {f"{digest}/{name}": array for name, array in parts.items()}
        listed[digest] = (sent.job, sent.base) if isinstance(sent, Update) else None
    content = buffer_content(safetensors.numpy.save(arrays))
    header = _Header(request=parcel.request, deliveries=listed)
    content["header"] = ConfigRecord({"version": VERSION, "json": header.model_dump_json()})
    return content


def parcel_of(content: RecordDict) -> Parcel:
    """What `parcel_content` was given."""
    record = _record(content, "header", ConfigRecord)
    if record["version"] != VERSION:
        detail = f"this site runs {VERSION}, the coordinator {record['version']!r}"
        raise DeclinedError(Failure.OTHER_VERSION, detail)
    header = _Header.model_validate_json(str(record["json"]))
    folders: dict[str, Values] = {}
    for key, array in safetensors.numpy.load(buffer_of(content)).items():
        folder, name = key.split("/", 1)
        folders.setdefault(folder, {})[name] = array
    deliveries: dict[str, Weights | Update] = {
        digest: Update(*origin, Change(**folders[digest])) if origin else Weights(folders[digest])
        for digest, origin in header.deliveries.items()
    }
    return Parcel(header.request, folders.get("ranges", {}), deliveries)


def farewell_content(*, finished: bool) -> RecordDict:
    """Says whether the run finished or failed."""
    return RecordDict({"farewell": ConfigRecord({"finished": finished})})


def has_finished(farewell: RecordDict) -> bool:
    """What `farewell_content` was given."""
    return _record(farewell, "farewell", ConfigRecord)["finished"] is True


def _record(content: RecordDict, name: str, kind: type[Record]) -> Record:
    """Flower's views by kind are reference cycles, which would keep a buffer until a collection."""
    if not isinstance(record := content[name], kind):
        raise KeyError(name)
    return record
