"""One DICOM file: its header, and whether all of its pixels are there, without reading them."""

import io
import struct
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO, cast

from pydicom import Dataset, uid
from pydicom.config import IGNORE
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import BaseTag, Tag

from shared_models.ct.limits import EXPORT_AGAIN, MB, check_bytes, check_file, check_shape, reading
from shared_models.errors import InputError

PREAMBLE_BYTES = 132
SIGNATURE_BYTES = 1024
DEFLATED_PIECE_BYTES = 4096
MAX_HEADER_BYTES = 128 * MB
MAX_INFLATED_BYTES = 512 * MB
MAX_FRAMES = 100_000  # a whole-body segmentation has a frame for each organ on each slice
PIXEL_DATA = 0x7FE00010
UNDEFINED_LENGTH = 0xFFFFFFFF
ITEM, END_OF_ITEMS = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0\0\0\0\0"

# pydicom warns about harmless breaches of the standard, and quotes patients' details as it does.
warnings.filterwarnings("ignore", module="pydicom")

_tag = cache(Tag)


@dataclass(frozen=True, eq=False)
class DicomFile:
    """A parsed header, and where the pixels are."""

    path: Path
    header: Dataset
    syntax: uid.UID
    sop_class: str
    body_at: int
    """The offset of what follows the file meta information."""
    pixels_at: int | None
    """The offset of the pixel data's value, in the inflated bytes if the file is deflated."""
    pixel_bytes: int
    """How much of the pixel data is there; 0 if the file ends before the pixel data does."""

    @property
    def is_whole(self) -> bool:
        """Whether each element of the header has all its bytes: pydicom accepts a short one."""
        return not any(
            isinstance(e, RawDataElement) and len(e.value or b"") < e.length < UNDEFINED_LENGTH
            for e in self.header.elements()
        )

    @property
    def patient_id(self) -> str | None:
        """The PatientID, in the file's character set."""
        return str(self.header.get("PatientID") or "").strip() or None

    def pixel_shape(self) -> tuple[int, int, int]:
        """(frames, rows, columns). Refuses pixel data that is too large or is cut short."""
        truncated = InputError(self.path, "it is truncated: pixel data is missing", EXPORT_AGAIN)
        if self.pixels_at is None:
            raise truncated
        frames = int(text(self.header, "NumberOfFrames") or 1)
        rows, columns = self.header.Rows, self.header.Columns
        check_shape(self.path, (min(frames, 1), rows, columns))
        if frames > MAX_FRAMES:
            cause = f"it has {frames:,} frames, over the limit of {MAX_FRAMES:,}"
            raise InputError(self.path, cause, "Export only the series or the segment needed")
        bits = 1 if self.syntax.is_encapsulated else frames * rows * columns
        if 8 * self.pixel_bytes < bits * self.header.BitsAllocated:
            raise truncated
        return frames, rows, columns

    def open(self) -> BinaryIO:
        """The bytes that `pixels_at` counts in."""
        if self.syntax == uid.DeflatedExplicitVRLittleEndian:
            return _inflated(self.path, self.body_at)
        return self.path.open("rb")


def text(dataset: Dataset, keyword: str) -> str:
    """An ASCII attribute as it is stored, or "". Many times faster than pydicom's conversion."""
    element = dataset.get_item(_tag(keyword))
    if element is None or element.value is None:
        return ""
    if isinstance(element, RawDataElement):
        return element.value.decode("latin-1").strip("\0 ")
    return "\\".join(map(str, element.value)) if element.VM > 1 else str(element.value)


def numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    """A decimal-string attribute's values; none if it is absent."""
    stored = text(dataset, keyword)
    return tuple(map(float, stored.split("\\"))) if stored else ()


def read_dicom(
    path: Path, *, skip: Callable[[str], bool] | None = None, only: Sequence[int] = ()
) -> DicomFile | None:
    """Parse everything before the pixel data. None if the file isn't DICOM.

    A file whose SOP class `skip` accepts is given an empty header. `only` lists the tags to keep.
    """
    with reading(path, "DICOM"), path.open("rb") as file:
        head = file.read(SIGNATURE_BYTES)
        if head[PREAMBLE_BYTES - 4 : PREAMBLE_BYTES] == b"DICM" or _lacks_only_preamble(head):
            return _parse(path, file, skip, only)
    if path.suffix.lower() == ".dcm" and len(head) < PREAMBLE_BYTES:
        raise InputError(path, f"it is truncated, to {len(head)} bytes", EXPORT_AGAIN)
    return None


def _lacks_only_preamble(head: bytes) -> bool:
    return head[:2] in (b"\x02\x00", b"\x08\x00") and b"1.2.840.10008." in head


def _parse(
    path: Path, file: BinaryIO, skip: Callable[[str], bool] | None, only: Sequence[int]
) -> DicomFile:
    file.seek(0)
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    body_at = file.tell()
    syntax = uid.UID(text(meta, "TransferSyntaxUID"), IGNORE) or uid.ImplicitVRLittleEndian
    sop_class = text(meta, "MediaStorageSOPClassUID")
    if skip and skip(sop_class):
        return DicomFile(path, Dataset(), syntax, sop_class, body_at, None, 0)
    size = check_file(path)
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        size = sum(map(len, _inflate(path, body_at)))
        file = _inflated(path, body_at)
    lengths: list[int] = []

    def at_pixels(tag: BaseTag, vr: str | None, length: int) -> bool:
        if int(tag) == PIXEL_DATA:
            lengths.append(length)
            return True
        if not tag:
            raise ValueError("part of its header is blank")
        return False

    implicit, little = syntax == uid.ImplicitVRLittleEndian, syntax != uid.ExplicitVRBigEndian
    source = cast(BinaryIO, _HeaderOnly(path, file)) if size > MAX_HEADER_BYTES else file
    header = read_dataset(source, implicit, little, stop_when=at_pixels, specific_tags=list(only))
    sop_class = text(header, "SOPClassUID") or sop_class
    start, length = None, 0
    if lengths:
        start = file.tell() + (8 if header.original_encoding[0] else 12)
        length = _items_length(file, start) if lengths[-1] == UNDEFINED_LENGTH else lengths[-1]
        length = length if start + length <= size else 0
    return DicomFile(path, header, syntax, sop_class, body_at, start, length)


class _HeaderOnly:
    """A large file, which refuses to be read beyond the limit for a header."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file, self.tell, self.seek = path, file, file.tell, file.seek

    def read(self, count: int) -> bytes:
        check_bytes(self.path, self.tell() + count, MAX_HEADER_BYTES, "its header")
        return self.file.read(count)


def _items_length(file: BinaryIO, start: int) -> int:
    """The length of compressed pixel data; 0 if its closing mark is never reached."""
    file.seek(start)
    while len(mark := file.read(8)) == 8 and mark[:4] == ITEM:
        file.seek(struct.unpack("<L", mark[4:])[0], io.SEEK_CUR)
    return file.tell() - start if mark == END_OF_ITEMS else 0


def _inflate(path: Path, body_at: int) -> Iterator[bytes]:
    """A deflated body, piece by piece: pydicom would inflate it whole, however large."""
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    with path.open("rb") as file:
        file.seek(body_at)
        while not inflater.eof and (packed := file.read(DEFLATED_PIECE_BYTES)):
            size += len(piece := inflater.decompress(packed))
            check_bytes(path, size, MAX_INFLATED_BYTES, "its unpacked size")
            yield piece


def _inflated(path: Path, body_at: int) -> BinaryIO:
    body = io.BytesIO()
    body.writelines(_inflate(path, body_at))
    body.seek(0)
    return body
