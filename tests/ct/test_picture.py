import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.ct.exports import cut, read, refusal

GREY = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
def test_any_mode_reads_as_grey(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "misnamed.JPG", "PNG")
    lesion = read(tmp_path / "misnamed.JPG")
    np.testing.assert_array_equal(lesion.image.grey, GREY)
    assert lesion.slices == (0,)


def test_a_picture_is_turned_as_viewers_show_it(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read(tmp_path / "a.png").image.grey, GREY)


@pytest.mark.parametrize(("pixels", "cause"), [(GREY.astype("u2"), "16 bits"), (GREY * 0, "blank")])
def test_pictures_without_a_lung_window_are_refused(tmp_path, pixels, cause):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert cause in refusal(tmp_path / "a.png").cause


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("kept", [0, 20, -100])
def test_a_truncated_picture_is_refused(tmp_path, name, kept):
    Image.fromarray(GREY).save(tmp_path / name)
    assert "truncated" in refusal(cut(tmp_path / name, kept)).cause
