"""The cases that a command is given: a sheet of them, or one scan with its options."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shared_models.ct.case import Case
from shared_models.ct.folders import split_name
from shared_models.ct.limits import check_file
from shared_models.ct.sheet import Sheet, read_sheet
from shared_models.errors import InputError

SHEET_SUFFIXES = {".csv", ".tsv", ".txt", ".xls", ".xlsm", ".xlsx"}


@dataclass(frozen=True)
class Selection:
    """`source` is a sheet or a scan. The rest are for a scan, and mean what the columns do."""

    source: Path
    mask: Path | None = None
    roi: str | None = None
    series: str | None = None
    slices: str | None = None

    @property
    def is_sheet(self) -> bool:
        """Told by the name, since a DICOM file may have any other."""
        return self.source.suffix.lower() in SHEET_SUFFIXES

    def read(self, labels: Mapping[str, str]) -> Sheet:
        """The rows, which need no labels."""
        if not self.is_sheet:
            return Sheet(cases=(self._single_case(),), refused=())
        for name in ("mask", "roi", "series", "slices"):
            if getattr(self, name):
                cause = f"it is a sheet, and --{name} is for a single scan"
                raise InputError(self.source, cause, f"Use the sheet's `{name}` column")
        return read_sheet(self.source, labels, need_labels=False)

    def _single_case(self) -> Case:
        image = self.source.absolute()
        if image.is_dir():
            name, kind = image.resolve().name, "DICOM"
        else:
            check_file(self.source)
            name, kind = split_name(image)
        if kind != "picture" and not (self.mask or self.slices):
            raise InputError(
                self.source,
                "nothing says where in this scan the lesion is",
                "Give --mask FILE, or its slices, as in --slices '41 to 45'. "
                "If it is a sheet, end its name in .csv or .xlsx",
            )
        name = name.encode(errors="replace").decode()  # A file's name need not be Unicode.
        return Case(
            case_id=name,
            patient_id=name,
            image=image,
            mask=self.mask and self.mask.absolute(),
            roi=self.roi,
            series=self.series,
            slices=self.slices,
        )
