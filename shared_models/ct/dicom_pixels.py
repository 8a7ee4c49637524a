"""Decoding chosen frames of a DICOM file."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels import as_pixel_options, get_decoder

from shared_models.ct.dicom_file import DicomFile, numbers
from shared_models.ct.limits import reading
from shared_models.errors import InputError

JPEG_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
JPEG_2000_START = b"\xff\x4f\xff\x51"
# These raise on a damaged stream, where GDCM, pydicom's first choice, may abort the process.
PLUGINS = {
    uid.RLELossless: "pydicom",
    uid.JPEGBaseline8Bit: "pillow",
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys((uid.JPEG2000, uid.JPEG2000Lossless), "pillow"),
    **dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit), "gdcm"),
}


def stored_frames(file: DicomFile, indices: Sequence[int]) -> Iterator[NDArray[Any]]:
    """The stored values, as (rows, columns), of each frame in `indices`."""
    if file.syntax not in PLUGINS and file.syntax not in uid.UncompressedTransferSyntaxes:
        raise InputError(
            file.path,
            f"its compression ({file.syntax.name}) is not supported",
            "Export it uncompressed, or as JPEG lossless, JPEG-LS or JPEG 2000",
        )
    with reading(file.path, "DICOM"), file.open() as stream:
        options = as_pixel_options(
            file.header, pixel_keyword="PixelData", pixel_vr="OW", transfer_syntax_uid=file.syntax
        )
        for index in indices:
            stream.seek(file.pixels_at or 0)
            if file.syntax.is_encapsulated:
                yield _decompress(file, stream, index, options)
            elif options["bits_allocated"] == 1:
                yield _unpack_bits(stream, index, options["rows"], options["columns"])
            else:
                yield get_decoder(file.syntax).as_array(stream, index=index, **options)[0]


def _unpack_bits(stream: BinaryIO, index: int, rows: int, columns: int) -> NDArray[np.uint8]:
    """A frame of single bits, which may start in the middle of a byte."""
    count = rows * columns
    skipped_bytes, skipped_bits = divmod(index * count, 8)
    stream.seek(stream.tell() + skipped_bytes)
    bits = np.unpackbits(np.frombuffer(stream.read(count // 8 + 2), np.uint8), bitorder="little")
    return bits[skipped_bits : skipped_bits + count].reshape(rows, columns)


def _decompress(
    file: DicomFile, stream: BinaryIO, index: int, options: dict[str, Any]
) -> NDArray[Any]:
    frames = options["number_of_frames"]
    frame = get_frame(
        stream, index, number_of_frames=frames, extended_offsets=options.get("extended_offsets")
    )
    # Decoders allocate what the stream claims, whatever size the header passed the limits with.
    if file.syntax != uid.RLELossless and _claimed_shape(frame) != file.pixel_shape()[1:]:
        raise ValueError("the compressed image is not of the size that the header gives")
    if file.syntax == uid.JPEGExtended12Bit and options["bits_stored"] > 8 and frames == 1:
        return _twelve_bit_jpeg(file)
    return get_decoder(file.syntax).as_array(
        encapsulate([frame]),
        decoding_plugin=PLUGINS[file.syntax],
        **options | {"number_of_frames": 1, "extended_offsets": None},
    )[0]


def _claimed_shape(frame: bytes) -> tuple[int, int]:
    """(rows, columns) from a JPEG, JPEG-LS or JPEG 2000 stream's own header."""
    if not frame.startswith(b"\xff\xd8"):
        right, bottom, left, top = struct.unpack_from(
            ">4L", frame, frame.index(JPEG_2000_START) + 8
        )
        return bottom - top, right - left
    at = 2
    while frame[at + 1] not in JPEG_FRAME_MARKERS:
        at += 1 if frame[at + 1] == 0xFF else 2 + struct.unpack_from(">H", frame, at + 2)[0]
    rows, columns = struct.unpack_from(">2H", frame, at + 5)
    return rows, columns


def _twelve_bit_jpeg(file: DicomFile) -> NDArray[Any]:
    """Of pydicom's decoders only one under the GPL reads these. ITK does, but it also rescales."""
    import SimpleITK as sitk

    rescaled = sitk.GetArrayFromImage(sitk.ReadImage(file.path, imageIO="GDCMImageIO"))[0]
    (slope,) = numbers(file.header, "RescaleSlope") or (1.0,)
    (intercept,) = numbers(file.header, "RescaleIntercept") or (0.0,)
    return np.rint((rescaled - intercept) / slope)
