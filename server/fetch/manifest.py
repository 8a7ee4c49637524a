"""The record, in each fetched collection's folder, of its scans and of whom to credit."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from shared_models.errors import InputError
from shared_models.evaluation.credits import TCIA_POLICY, Credit
from shared_models.storage import read_json, write_json

MANIFEST_FILE = "lungfed-manifest.json"
MANIFEST_FORMAT = 1
INCOMING_FOLDER = ".incoming"
"""A series lies here until it is whole."""
DICOM_FILES = "*.dcm"
USAGE_POLICY = (
    "TCIA's data usage policy binds you and anyone to whom you pass these data: never try to "
    "identify or contact a participant, and cite each data set with its DOI wherever you use it. "
    f"{TCIA_POLICY}"
)


class Source(BaseModel):
    """A published data set: a collection, or outlines that were drawn on it."""

    name: str
    licence: str
    citation: str

    @property
    def is_non_commercial(self) -> bool:
        """Whether its Creative Commons licence has the NC clause."""
        return "-NC" in self.licence


class Series(BaseModel):
    """A DICOM series, which is on disk whole or not at all."""

    uid: str
    folder: str
    """From the manifest's own folder."""
    doi: str
    files: int
    size_mb: float


class PublicScan(BaseModel):
    """A CT series, and a mask for each of its lesions."""

    patient_id: str
    image: Series
    masks: list[Series]
    roi: str | None

    @property
    def series(self) -> list[Series]:
        """The image, then the masks."""
        return [self.image, *self.masks]


class Manifest(BaseModel):
    """Some scans of one collection."""

    collection: str
    idc_version: str
    usage_policy: str = USAGE_POLICY
    sources: dict[str, Source]
    """By DOI."""
    scans: list[PublicScan]

    def joined(self, other: "Manifest") -> "Manifest":
        """The scans and sources of both. Where they differ, `other` holds."""
        scans = {scan.image.uid: scan for scan in (*self.scans, *other.scans)}
        sources = self.sources | other.sources
        return other.model_copy(update={"scans": list(scans.values()), "sources": sources})

    def on_disk(self, folder: Path) -> list[PublicScan]:
        """The scans that lie in `folder` now, each with those of its masks that do."""
        return [
            scan.model_copy(update={"masks": [m for m in scan.masks if files_of(m, folder)]})
            for scan in self.scans
            if (folder / scan.image.folder).is_dir()
        ]

    def credits(self, scans: Iterable[PublicScan]) -> list[Credit]:
        """One for each source of `scans` or of their masks."""
        counts = Counter(doi for scan in scans for doi in {series.doi for series in scan.series})
        return [
            Credit(collection=source.name, doi=doi, licence=source.licence, scans=counts[doi])
            for doi, source in self.sources.items()
            if counts[doi]
        ]


def files_of(series: Series, folder: Path) -> list[Path]:
    """What the collection's `folder` holds of `series`."""
    return sorted((folder / series.folder).glob(DICOM_FILES))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Store a collection's manifest."""
    write_json(folder / MANIFEST_FILE, manifest.model_dump(), version=MANIFEST_FORMAT)


def read_manifest(folder: Path) -> Manifest:
    """The manifest in a collection's folder."""
    path = folder / MANIFEST_FILE
    try:
        return Manifest.model_validate(read_json(path, version=MANIFEST_FORMAT))
    except ValidationError as error:
        fix = "Delete it and fetch the collection again, which keeps the scans"
        raise InputError(path, "it is not as `flwr server fetch` wrote it", fix) from error


def manifests_in(folder: Path) -> dict[Path, Manifest]:
    """By collection's folder: `folder` itself, and those directly within it."""
    paths = sorted([*folder.glob(MANIFEST_FILE), *folder.glob(f"*/{MANIFEST_FILE}")])
    return {path.parent: read_manifest(path.parent) for path in paths}
