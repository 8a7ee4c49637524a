"""A PNG or JPEG slice as a `Picture`."""

from pathlib import Path

import numpy as np
from PIL import ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from shared_models.ct.limits import MB, check_file, check_shape, reading
from shared_models.ct.scan import Picture
from shared_models.errors import InputError

MAX_PICTURE_BYTES = 128 * MB


def read_picture(path: Path) -> Picture:
    """Read a slice that is already in a lung window, turned as a viewer shows it."""
    with reading(path, "PNG or JPEG"):
        check_file(path, MAX_PICTURE_BYTES)
        with path.open("rb") as file:
            # `Image.open` would apply Pillow's own size limit first, with a warning.
            picture = (PngImageFile if file.peek(4).startswith(b"\x89PNG") else JpegImageFile)(file)
            check_shape(path, (1, picture.height, picture.width))
            if picture.mode.startswith(("I", "F")):
                raise InputError(
                    path,
                    "it has 16 bits a pixel, so its window is unknown",
                    "Save it with 8 bits in a lung window, or give the DICOM",
                )
            grey = np.array(ImageOps.exif_transpose(picture).convert("L"))
    if grey.min() == grey.max():
        raise InputError(path, "it is blank", "Save the slice again, in a lung window")
    return Picture(source=path, grey=grey)
