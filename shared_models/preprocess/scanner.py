"""A scan's maker and slice spacing, in fixed categories that can be counted across sites."""

import math
import re
from typing import NamedTuple, Self

UNKNOWN = "not recorded"
# Each with the most that it holds. Spacings are computed from positions, and so are a little off.
SPACINGS_MM = {
    "up to 1 mm": 1.05,
    "1 to 1.5 mm": 1.55,
    "1.5 to 3 mm": 3.05,
    "3 to 5 mm": 5.05,
    "over 5 mm": math.inf,
}
MAKER_PATTERNS = {
    "Canon or Toshiba": "canon|toshiba",
    "Fujifilm or Hitachi": "fuji|hitachi",
    "GE": r"^ge(\b|ms|hc|_)|general electric",
    "Philips": "philips",
    "Siemens": "siemens",
    "United Imaging": r"united imaging|^uih\b",
    "other": ".",
}
SPACINGS, MAKERS = (*SPACINGS_MM, UNKNOWN), (*MAKER_PATTERNS, UNKNOWN)


class Scanner(NamedTuple):
    """One of `SPACINGS` and one of `MAKERS`. A header's own text is never kept."""

    spacing: str
    maker: str

    @classmethod
    def of(cls, slice_mm: float, manufacturer: str) -> Self:
        """From a scan's slice spacing and its DICOM Manufacturer, which may be empty."""
        makers = (
            name for name, words in MAKER_PATTERNS.items() if re.search(words, manufacturer, re.I)
        )
        spacing = next(name for name, most_mm in SPACINGS_MM.items() if slice_mm <= most_mm)
        return cls(spacing, next(makers, UNKNOWN))


UNKNOWN_SCANNER = Scanner(UNKNOWN, UNKNOWN)
