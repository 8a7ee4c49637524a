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
JPEG_SCAN_MARKER = 0xDA
JPEG_START = b"\xff\xd8"
JPEG_2000_START = b"\xff\x4f\xff\x51"
# GDCM, pydicom's first choice, may abort the process on a damaged stream: here it comes last.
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
        if options["samples_per_pixel"] != 1 or options["bits_allocated"] not in (1, 8, 16, 32):
            raise ValueError("its pixels are not shades of grey")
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
    if file.syntax != uid.RLELossless and _claimed_shape(frame) != (1, *file.pixel_shape()[1:]):
        raise ValueError("the compressed image is not of the size that the header gives")
    if file.syntax == uid.JPEGExtended12Bit and options["bits_stored"] > 8 and frames == 1:
        return _twelve_bit_jpeg(file)
    if PLUGINS[file.syntax] == "gdcm":
        # GDCM also aborts on an odd JFIF segment, which says nothing that DICOM uses.
        frame = frame.replace(b"\xff\xe0\x00\x10JFIF", b"\xff\xfe\x00\x10JFIF", 1)
    alone: dict[str, Any] = options | {"number_of_frames": 1, "extended_offsets": None}
    decoder = get_decoder(file.syntax)
    return decoder.as_array(encapsulate([frame]), decoding_plugin=PLUGINS[file.syntax], **alone)[0]


def _claimed_shape(frame: bytes) -> tuple[int, int, int]:
    """(samples, rows, columns) from a JPEG, JPEG-LS or JPEG 2000 stream's own header."""
    if not frame.startswith(JPEG_START):
        at = frame.index(JPEG_2000_START) + 8
        right, bottom, left, top, samples = struct.unpack_from(">4L16xH", frame, at)
        return samples, bottom - top, right - left
    segments = dict(_jpeg_segments(frame))
    (marker,) = JPEG_FRAME_MARKERS & segments.keys()
    bits, rows, columns, samples = struct.unpack_from(">B2HB", segments[marker])
    if not 2 <= bits <= 16:
        raise ValueError(f"the compressed image claims {bits} bits a pixel")
    return samples, rows, columns


def _jpeg_segments(frame: bytes) -> Iterator[tuple[int, bytes]]:
    """Each marker before the pixels, and its content. GDCM aborts on bytes between two of them."""
    at, marker = len(JPEG_START), 0
    while marker != JPEG_SCAN_MARKER:
        lead, marker, length = struct.unpack_from(">2BH", frame, at)
        if lead != 0xFF or marker < 0xC0 or 0xD0 <= marker <= 0xD9:
            raise ValueError("the compressed image's header is broken")
        yield marker, frame[at + 4 : at + 2 + length]
        at += 1 if marker == 0xFF else 2 + length


def _twelve_bit_jpeg(file: DicomFile) -> NDArray[Any]:
    """Of pydicom's decoders only one under the GPL reads these. ITK does, but it also rescales."""
    import SimpleITK as sitk

    rescaled = sitk.GetArrayFromImage(sitk.ReadImage(file.path, imageIO="GDCMImageIO"))[0]
    (slope,) = numbers(file.header, "RescaleSlope") or (1.0,)
    (intercept,) = numbers(file.header, "RescaleIntercept") or (0.0,)
    return np.rint((rescaled - intercept) / slope)
