import pytest

from tests.ct.exports import CHEST, read, refusal, save_volume


@pytest.mark.parametrize(
    ("cell", "slices"),
    [
        (None, ()),
        ("1", (11,)),
        ("3-5", (7, 8, 9)),
        ("5 TO 3", (7, 8, 9)),
        ("3 \N{EN DASH} 4, 12;1", (0, 8, 9, 11)),
        ("\N{FULLWIDTH DIGIT THREE}\N{FULLWIDTH COMMA}4", (8, 9)),
        ("3 4 4", (8, 9)),
        ("3 to 5 from head", (7, 8, 9)),
        ("3-5 from the feet", (2, 3, 4)),
        ("-110 to -115.2 mm", (2, 3, 4)),
        ("-120; -92.5mm", (0, 11)),
    ],
)
def test_slices_mean_the_same_in_any_storage(ct, tmp_path, cell, slices):
    upside_down = save_volume(CHEST.stored(signs=(-1, 1, 1)), tmp_path / "a.nii")
    assert read(ct, slices=cell).slices == read(upside_down, slices=cell).slices == slices


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("11-13", "only 12 slices"),
        ("1-999999999", "only 12 slices"),
        ("45356", "only 12 slices"),
        ("40 mm", "from -120 to -92.5 mm"),
        ("0-2", "no list"),
        ("3.5", "no list"),
        ("-110,5 mm", "no list"),
        ("05-Mar", "date"),
        ("3/5/2027", "date"),
        ("2027-03-05 00:00:00", "date"),
    ],
)
def test_other_cells_are_refused(ct, cell, cause):
    assert cause in refusal(ct, slices=cell).cause


def test_a_mask_overrules_slices(ct, mask):
    assert read(ct, mask, slices="1").slices == (4, 5, 6, 7)


def test_counting_across_a_missing_slice_is_refused(ct):
    (ct / "009.dcm").unlink()
    assert "can't be counted" in refusal(ct, slices="5-6").cause
    assert read(ct, slices="5-6 from feet").slices == (4, 5)
