"""The collections that can be fetched, and which of their series outline a lesion."""

from collections.abc import Iterable
from dataclasses import dataclass

from shared_models.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Outlines:
    """Which series of a collection are its lesions' masks."""

    modality: str
    doi: str
    lesion_pattern: str = ""
    """Finds the lesion's name in a series' description, where a scan has several lesions."""
    roi: str | None = None
    """The lesion's structure, where the file holds organs too."""


@dataclass(frozen=True)
class Collection:
    """A TCIA collection."""

    name: str
    outlines: Outlines | None = None

    @property
    def idc_id(self) -> str:
        """What IDC's index calls it."""
        return _idc_id(self.name)


COLLECTIONS = (
    # Its SEG files outline the same tumours, in fourteen times the bytes.
    Collection(
        "NSCLC-Radiomics",
        Outlines(modality="RTSTRUCT", doi="10.7937/k9/tcia.2015.pf0m9rei", roi="GTV-1"),
    ),
    Collection("NSCLC-Radiomics-Genomics"),
    Collection("CPTAC-LUAD"),
    Collection(
        "LIDC-IDRI",
        Outlines(modality="SEG", doi="10.7937/tcia.2018.h7umfurq", lesion_pattern=r"Nodule \d+"),
    ),
)
NAMES = ", ".join(collection.name for collection in COLLECTIONS)


def collections_named(names: Iterable[str]) -> list[Collection]:
    """Each once, by TCIA's spelling or IDC's."""
    known = {collection.idc_id: collection for collection in COLLECTIONS}
    chosen = []
    for name in names:
        if _idc_id(name) not in known:
            raise InputError(repr(name), "it is not a collection to fetch", f"Choose from {NAMES}")
        chosen.append(known[_idc_id(name)])
    return list(dict.fromkeys(chosen))


def _idc_id(name: str) -> str:
    return name.lower().replace("-", "_")
