"""All use of idc-index. Its index is installed with it, so only `download` needs a network."""

import html
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from server.fetch.catalogue import COLLECTIONS
from server.fetch.manifest import Series, Source
from shared_models.errors import InputError
from shared_models.preprocess.extras import import_extra

MAX_LOG_RECORDS = 100
# The copying program quotes the command that failed, if it came that far.
S5CMD_ERROR = re.compile(r'^ERROR (".*?": )?(?P<cause>.+)', re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Listing:
    """A series, as the index describes it. A value that the index lacks is empty."""

    patient_id: str
    study_uid: str
    study_date: str
    study_description: str
    body_part: str
    modality: str
    sop_class: str
    number: int | None
    description: str
    series: Series


def version() -> str:
    """IDC's release, such as v25."""
    return str(_client().idc_version)


def listings(collection_id: str) -> list[Listing]:
    """Every series of a collection."""
    index = _client().index
    rows = index[index.collection_id == collection_id].astype(object).fillna("")
    return [
        Listing(
            patient_id=row.PatientID,
            study_uid=row.StudyInstanceUID,
            study_date=row.StudyDate,
            study_description=row.StudyDescription,
            body_part=row.BodyPartExamined,
            modality=row.Modality,
            sop_class=row.sop_class_name,
            number=int(row.SeriesNumber) if row.SeriesNumber else None,
            description=row.SeriesDescription,
            series=Series(
                uid=row.SeriesInstanceUID,
                folder=f"{row.PatientID}/{row.Modality}_{row.SeriesInstanceUID}",
                doi=row.source_DOI,
                files=row.instanceCount,
                size_mb=row.series_size_MB,
            ),
        )
        for row in rows.itertuples()
    ]


def sources(collection_id: str) -> dict[str, Source]:
    """The data sets that make up a collection, by DOI."""
    # The client's own citations come from a web service.
    table = _client().indices_overview["collections_index"]["file_path"]
    collections = import_extra("pandas", extra="fetch").read_parquet(table)
    collection = collections.set_index("collection_id").loc[collection_id]
    return {
        source["source_doi"]: Source(
            name=collection.collection_name
            if source["source_type"] == "original_data"
            else source["source_title"],
            licence=source["license"]["license_short_name"],
            citation=" ".join(html.unescape(re.sub("</?i>", "", source["citation"])).split()),
        )
        for source in collection.sources
    }


def download(uids: Sequence[str], folder: Path, *, dry_run: bool = False) -> str:
    """Copy each series to `folder`/UID, and return the first error's text, if any.

    idc-index logs a failed transfer and returns as usual, so the caller must count the files.
    A dry run only checks that there is room.
    """
    if not uids:
        raise ValueError("idc-index is never given an empty selection")
    client, log = _client(), logging.getLogger("idc_index")
    log.handlers = [errors := BufferingHandler(MAX_LOG_RECORDS)]
    try:
        client.download_from_selection(
            str(folder),
            dry_run=dry_run,
            seriesInstanceUID=list(uids),
            dirTemplate="%SeriesInstanceUID",
            show_progress_bar=False,
        )
    except _library().IDCClientInsufficientDiskSpaceError as error:
        cause = f"{error.disk_space_needed} are needed, and {error.disk_space_available} are free"
        fix = "Free some space, lower --limit, or give --public a folder on another disk"
        raise InputError(folder, cause, fix) from error
    found = S5CMD_ERROR.search("\n".join(record.getMessage() for record in errors.buffer))
    return found["cause"] if found else ""


def _library() -> Any:
    return import_extra("idc_index", extra="fetch")


@cache
def _client() -> Any:
    client = _library().IDCClient()
    log = logging.getLogger("idc_index")
    log.setLevel(logging.ERROR)
    log.propagate = False
    # Each download searches the whole index, which has a million rows.
    client.index = client.index[client.index.collection_id.isin([c.idc_id for c in COLLECTIONS])]
    return client
