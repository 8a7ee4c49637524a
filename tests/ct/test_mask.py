from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from tests.ct import exports as ex
from tests.ct.exports import CHEST, LESION, OTHER, box_contour, item, refusal, save, save_volume

OTHER_CONTOURS = [box_contour(z, (14, 18), (3, 6)) for z in (1, 2)]
LABELS = (LESION + 2 * OTHER).astype(np.uint8)


@pytest.fixture
def marked(ct, tmp_path):
    """The voxels of the clean series that a DICOM dataset, or a file, marks."""

    def voxels(mask, **columns):
        path = save(mask, tmp_path / "mask.dcm") if hasattr(mask, "file_meta") else mask
        return ex.whole_mask(ex.read(ct, path, **columns))

    return voxels


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected)


def two_structures(kind, folder):
    names = {"Segment0_Name": "Tumour", "Segment1_Name": "Left node"}
    if kind == "seg":
        return save(ex.seg({"Tumour": LESION, "Left node": OTHER}), folder / "m")
    if kind == "label map seg":
        segments = [
            item(SegmentNumber=n, SegmentLabel=s) for n, s in enumerate(["-", *names.values()])
        ]
        dataset = ex.seg({"": LABELS}, SegmentationType="LABELMAP", SegmentSequence=segments)
        return save(dataset, folder / "m")
    if kind == "rtstruct":
        contours = {"Tumour": ex.lesion_contours(), "Left node": OTHER_CONTOURS}
        return save(ex.rtstruct(contours), folder / "m")
    if kind == "slicer layers":
        layers = np.stack([LESION, OTHER], axis=-1)
        return save_volume(CHEST.holding(layers), folder / "m.seg.nrrd", **names)
    names |= {"Segment0_Layer": "0", "Segment1_Layer": "0", "Segment1_LabelValue": "2"}
    return save_volume(CHEST.holding(LABELS), folder / "m.seg.nrrd", **names)


@pytest.mark.parametrize("kind", ["seg", "label map seg", "rtstruct", "slicer", "slicer layers"])
def test_several_structures_are_listed_and_picked_by_name(ct, marked, tmp_path, kind):
    path = two_structures(kind, tmp_path)
    for roi in (None, "liver"):
        error = refusal(ct, path, roi=roi)
        assert "'Tumour'" in error.cause and "'Left node'" in error.cause and "`roi`" in error.fix
    assert_same(marked(path, roi="Tumour"), LESION)
    assert_same(marked(path, roi="left  NODE"), OTHER)
    if kind != "slicer layers":
        assert_same(marked(path, roi="2"), OTHER)


@pytest.mark.parametrize("name", ["m.nii.gz", "m.nrrd"])
class TestVolumes:
    def test_label_map(self, ct, marked, tmp_path, name):
        path = save_volume(CHEST.holding(LABELS * 5), tmp_path / name)
        assert "2 structures: 5; 10" in refusal(ct, path).cause
        assert_same(marked(path, roi="10"), OTHER)

    @pytest.mark.parametrize("value", [np.uint8(255), np.float32(1)])
    def test_cropped(self, marked, tmp_path, name, value):
        crop = CHEST.holding(LESION * value)[4:8, 3:12, 14:]
        assert_same(marked(save_volume(crop, tmp_path / name)), LESION)

    def test_wider_than_the_scan(self, marked, tmp_path, name):
        wide = CHEST.holding(np.pad(LESION, 9)).moved(-9 * CHEST.steps.sum(axis=0))
        assert_same(marked(save_volume(wide, tmp_path / name)), LESION)

    def test_finer(self, marked, tmp_path, name):
        voxels = np.kron(LESION, np.ones((2, 2, 2), bool))
        fine = ex.Grid(voxels, CHEST.position(-0.25, -0.25, -0.25), CHEST.steps / 2)
        assert_same(marked(save_volume(fine, tmp_path / name)), LESION)

    def test_coarser_keeps_its_volume_though_every_other_voxel_is_a_tie(
        self, marked, tmp_path, name
    ):
        coarse = CHEST.holding(LESION)[::2, ::2, ::2]
        found = marked(save_volume(coarse, tmp_path / name))
        assert found.sum() == 8 * coarse.voxels.sum()
        assert_same(found[::2, ::2, ::2], coarse.voxels)
        assert_same(
            marked(save_volume(coarse.stored((2, 0, 1), (-1, -1, -1)), tmp_path / name)), found
        )

    @pytest.mark.parametrize(
        ("voxels", "cause"),
        [
            (LESION & OTHER, "empty"),
            (CHEST.voxels, "not those of a mask"),
            (LESION * 0.7, "not those"),
        ],
    )
    def test_that_mark_no_structure(self, ct, tmp_path, name, voxels, cause):
        assert cause in refusal(ct, save_volume(CHEST.holding(voxels), tmp_path / name)).cause


def test_a_speck_between_voxel_centres_is_refused(ct, tmp_path):
    speck = ex.Grid(np.ones((2, 2, 2), bool), CHEST.position(4.4, 5.4, 5.4), CHEST.steps / 20)
    assert "so small" in refusal(ct, save_volume(speck, tmp_path / "m.nii")).cause


class TestSeg:
    def test_sparse_frames_without_spacing_stay_on_their_own_slices(self, marked):
        sparse = LESION & np.isin(np.arange(12), [4, 7])[:, None, None]
        assert_same(marked(ex.seg({"a": sparse}, measures={"SliceThickness": 7.5})), sparse)

    def test_a_spacing_wider_than_the_frames_is_not_believed(self, marked):
        assert_same(marked(ex.seg({"a": LESION}, measures={"SpacingBetweenSlices": 10})), LESION)

    def test_thicker_slices_cover_the_scans(self, marked):
        thick = CHEST.holding(LESION)[2::3]
        found = marked(ex.seg({"a": thick.voxels}, thick, {"SpacingBetweenSlices": 7.5}))
        assert_same(np.flatnonzero(found.any(axis=(1, 2))), [4, 5, 6])

    def test_cropped_frames(self, marked):
        crop = CHEST.holding(LESION)[:, 4:11, 13:22]
        assert_same(marked(ex.seg({"a": crop.voxels}, crop)), LESION)

    def test_fractions_count_from_a_half(self, marked):
        fractions = (LESION * 128 + OTHER * 127).astype(np.uint8)
        dataset = ex.seg(
            {"a": fractions}, SegmentationType="FRACTIONAL", MaximumFractionalValue=255
        )
        assert_same(marked(dataset), LESION)

    def test_an_empty_segment_is_refused(self, ct, tmp_path):
        path = save(ex.seg({"a": LESION, "b": LESION & OTHER}), tmp_path / "m")
        assert "empty" in refusal(ct, path, roi="b").cause

    def test_deflated(self, marked):
        dataset = ex.seg({"a": LESION})
        dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        assert_same(marked(dataset), LESION)


class TestRtstruct:
    def test_holes_and_islands_in_them(self, marked):
        rings = [box_contour(3, (2 + n, 12 - n), (2 + n, 12 - n)) for n in (0, 2, 4)]
        expected = np.zeros_like(LESION)
        for n in (0, 2, 4):
            expected[3, 2 + n : 12 - n, 2 + n : 12 - n] = n != 2
        assert_same(marked(ex.rtstruct({"a": rings})), expected)

    def test_degenerate_and_repeated_contours_change_nothing(self, marked):
        line = [CHEST.position(5, 6, x) for x in (15, 17, 19)]
        odd = [ex.contour(line[:n]) for n in (0, 1, 2, 3)]
        odd += [ex.contour([CHEST.position(40)], "POINT"), ex.lesion_contours()[1]]
        odd += [ex.contour([*line, CHEST.position(5, 15, 3)], "OPEN_PLANAR")]
        assert_same(marked(ex.rtstruct({"a": ex.lesion_contours() + odd})), LESION)

    def test_markers_and_undrawn_structures_need_no_choice(self, ct, marked, tmp_path):
        marker = [ex.contour([CHEST.origin], "POINT")]
        dataset = ex.rtstruct({"iso": marker, "PTV": [], "GTV": ex.lesion_contours()})
        assert_same(marked(dataset), LESION)
        assert "empty" in refusal(ct, save(dataset, tmp_path / "m"), roi="PTV").cause

    def test_rounded_heights_find_their_slices(self, marked):
        contours = ex.lesion_contours(CHEST.moved([0, 0, 0.3]))
        assert_same(marked(ex.rtstruct({"a": contours})), LESION)

    def test_contours_from_a_thicker_series_cover_the_slices_between(self, marked):
        series = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID="1.2.77")])
        dataset = ex.rtstruct(
            {"a": [box_contour(z, (5, 11), (14, 22)) for z in (3, 6)]},
            ReferencedFrameOfReferenceSequence=[item(RTReferencedStudySequence=[series])],
        )
        assert_same(np.flatnonzero(marked(dataset).any(axis=(1, 2))), range(2, 8))

    def test_contours_across_the_slices_are_refused(self, ct, tmp_path):
        coronal = replace(CHEST, steps=CHEST.steps[[1, 0, 2]])
        path = save(ex.rtstruct({"a": [box_contour(5, (2, 6), (3, 9), coronal)]}), tmp_path / "m")
        assert "not parallel" in refusal(ct, path).cause


def drawn(kind, folder, grid=CHEST, frame_uid=ex.FRAME_UID, **attributes):
    if kind == "seg":
        dataset = ex.seg({"a": LESION}, grid, FrameOfReferenceUID=frame_uid, **attributes)
    elif kind == "rtstruct":
        dataset = ex.rtstruct({"a": ex.lesion_contours(grid)}, frame_uid, **attributes)
    else:
        return save_volume(grid.holding(LESION), folder / f"m{kind}")
    return save(dataset, folder / "m.dcm")


@pytest.mark.parametrize("kind", ["seg", "rtstruct"])
def test_a_mask_of_another_patient_or_frame_of_reference_is_refused(ct, tmp_path, kind):
    assert "another patient" in refusal(ct, drawn(kind, tmp_path, PatientID="P2")).cause
    assert "frame of reference" in refusal(ct, drawn(kind, tmp_path, frame_uid="1.2.66")).cause


@pytest.mark.parametrize("kind", ["seg", "rtstruct", ".nii", ".nrrd"])
@pytest.mark.parametrize("by_voxels", [(5, 0, 0), (-5, 0, 0), (0, -6, 0), (0, 0, 6), (90, 0, 0)])
def test_a_mask_even_one_voxel_outside_the_scan_is_refused(ct, tmp_path, kind, by_voxels):
    mask = drawn(kind, tmp_path, CHEST.moved(np.array(by_voxels) @ CHEST.steps))
    assert "outside the scan" in refusal(ct, mask).cause


@pytest.mark.parametrize("kind", ["seg", "rtstruct", ".nii", ".nrrd"])
def test_a_mask_that_touches_the_scans_edges_is_inside(marked, tmp_path, kind):
    mask = drawn(kind, tmp_path, CHEST.moved(np.array([4, -5, 5]) @ CHEST.steps))
    assert_same(marked(mask), np.roll(LESION, (4, -5, 5), (0, 1, 2)))


@pytest.mark.parametrize("kind", ["seg", "rtstruct", ".nii", ".nii.gz", ".nrrd"])
def test_a_truncated_mask_is_refused(ct, tmp_path, kind):
    scan, path = ex.read(ct).image, drawn(kind, tmp_path)
    size = path.stat().st_size
    for kept in range(size - 12, 0, -(size // 60)):
        with pytest.raises(ex.InputError) as caught:
            ex.read_lesion(
                ex.Case(case_id="", patient_id="", image=ct, mask=ex.cut(path, kept)), scan
            )
        assert caught.value.source == str(path)


def test_things_that_are_no_masks(ct, mask, tmp_path):
    assert "it is CT, not a mask" in refusal(ct, ct / "001.dcm").cause
    assert "not a file" in refusal(ct, ct).cause
    assert "no mask" in refusal(ct, roi="GTV").cause
    Image.fromarray(LABELS.max(axis=0)).save(picture := tmp_path / "a.png")
    assert "no format for masks" in refusal(ct, picture).cause
    assert "without geometry" in refusal(picture, mask).cause


def test_contours_tell_lost_slices_from_a_change_of_spacing(tmp_path):
    grid = ex.chest(shape=(20, 21, 27))
    lost = (5, 7, 9, 11)
    slices = [one for z, one in enumerate(ex.ct_slices(grid)) if z not in lost]
    ct = ex.save_series(slices, tmp_path / "ct")
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=ex.SERIES_UID)])
    frames = [item(RTReferencedStudySequence=[study])]

    def drawn_on(levels):
        contours = [box_contour(z, (5, 11), (14, 22), grid) for z in levels]
        mask = ex.rtstruct({"a": contours}, ReferencedFrameOfReferenceSequence=frames)
        return save(mask, tmp_path / "rt.dcm")

    assert ex.read(ct, drawn_on([6, 8, 10])).slices == (5, 6, 7)
    assert "missing inside the lesion" in refusal(ct, drawn_on(range(6, 11))).cause
