"""However a scan and its mask are stored, they give the same lesion."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.ct import exports as ex
from tests.ct.exports import CHEST, LESION, ct_slices, read, refusal, save, save_series, save_volume

signs = st.tuples(*[st.sampled_from([1, -1])] * 3)
slicewise = st.sampled_from([(0, 1, 2), (0, 2, 1)])
any_axes = st.permutations([0, 1, 2])


@st.composite
def chests(draw):
    """Any voxel size, turned a little about each axis, under a gantry that may be tilted."""
    spacing = [draw(st.floats(0.4, 1.2)), draw(st.floats(0.4, 1.2)), draw(st.floats(0.5, 8))]
    steps = np.diag(spacing)[::-1].copy()
    steps[1] = Rotation.from_euler("x", draw(st.sampled_from([0, -15, 20])), True).apply(steps[1])
    turn = Rotation.from_euler("xyz", [draw(st.floats(-a, a)) for a in (8, 8, 30)], True)
    origin = np.array([draw(st.floats(-500, 500)) for _ in range(3)])
    return ex.Grid(CHEST.voxels, origin, turn.apply(steps))


def store(draw, grid, kind, path):
    if kind in (".nii", ".nrrd"):
        return save_volume(grid.stored(draw(any_axes), draw(signs)), path.with_suffix(kind))
    if kind == "rtstruct":
        return save(ex.rtstruct({"GTV": draw(st.permutations(ex.lesion_contours(grid)))}), path)
    stored = grid.stored(draw(slicewise), draw(signs))
    if kind == "series":
        return save_series(draw(st.permutations(ct_slices(stored))), path)
    return save(
        ex.seg({"a": stored.voxels}, stored) if kind == "seg" else ex.enhanced_ct(stored), path
    )


@pytest.mark.parametrize("mask_kind", [".nii", ".nrrd", "seg", "rtstruct"])
@pytest.mark.parametrize("scan_kind", [".nii", ".nrrd", "series", "enhanced"])
@settings(max_examples=15)
@given(grid=chests(), choices=st.data())
def test_any_storage_gives_the_same_lesion(scan_kind, mask_kind, grid, choices):
    with tempfile.TemporaryDirectory() as folder:
        image = store(choices.draw, grid, scan_kind, Path(folder, "scan"))
        mask = store(choices.draw, grid.holding(LESION), mask_kind, Path(folder, "mask"))
        lesion = read(image, mask)
        ex.assert_is(lesion.image, grid, within_mm=1e-3)
    assert lesion.slices == (4, 5, 6, 7)
    np.testing.assert_array_equal(ex.whole_mask(lesion), LESION)


def ball(shape, origin, steps, centre, radius_mm):
    points = origin + np.moveaxis(np.indices(shape), 0, -1) @ steps
    distance = np.linalg.norm(points - centre, axis=-1)
    return ex.Grid(distance < radius_mm, origin, steps), distance


@settings(max_examples=15)
@given(grid=chests(), angles=st.tuples(*[st.floats(-180, 180)] * 3))
def test_a_ball_on_any_other_grid_marks_the_voxels_inside_it(grid, angles):
    centre, radius_mm, fine_mm = grid.position(6, 10, 13), 2.0, 0.1
    steps = Rotation.from_euler("xyz", angles, True).as_matrix() * fine_mm
    fine, _ = ball((45,) * 3, centre - 22 * steps.sum(axis=0), steps, centre, radius_mm)
    _, distance = ball(grid.voxels.shape, grid.origin, grid.steps, centre, radius_mm)
    with tempfile.TemporaryDirectory() as folder:
        image = save_series(ct_slices(grid), Path(folder, "ct"))
        found = ex.whole_mask(read(image, save_volume(fine, Path(folder, "mask.nii"))))
    assert found[distance < radius_mm - fine_mm].all()
    assert not found[distance > radius_mm + fine_mm].any()


def test_a_tilted_scan_is_placed_by_its_true_positions(tmp_path):
    tilted = replace(CHEST, steps=np.array([[0, 0, 2.5], [0, 0.72, -0.54], [0.7, 0, 0]]))
    scan = read(save_series(ct_slices(tilted), tmp_path)).image
    ex.assert_is(scan, tilted)
    assert scan.spacing_mm == pytest.approx((2.0, 0.9, 0.7))


class TestUnevenSpacing:
    FINE = ex.chest(shape=(20, 21, 27))
    KEPT = (0, 1, 2, 3, 4, 5, 7, 9, 11, 13, 15, 17)

    @pytest.fixture
    def uneven(self, tmp_path):
        slices = ct_slices(self.FINE)
        return save_series([slices[z] for z in self.KEPT], tmp_path / "ct")

    def test_is_no_gap(self, uneven):
        scan = read(uneven).image
        np.testing.assert_allclose(scan.heights_mm, -120 + 2.5 * np.array(self.KEPT))
        np.testing.assert_allclose(scan.thickness_mm, [2.5] * 5 + [3.75] + [5] * 6)

    @pytest.mark.parametrize("kind", ["even grid", "own slices"])
    def test_takes_a_mask_across_the_change(self, uneven, tmp_path, kind):
        voxels = np.zeros(self.FINE.voxels.shape, bool)
        voxels[[4, 5, 6, 7, 8, 9] if kind == "even grid" else [4, 5, 7, 9], 3:6, 3:6] = True
        if kind == "even grid":
            mask = save_volume(self.FINE.holding(voxels), tmp_path / "mask.nii")
        else:
            mask = save(ex.seg({"a": voxels}, self.FINE), tmp_path / "seg")
        np.testing.assert_array_equal(ex.whole_mask(read(uneven, mask)), voxels[list(self.KEPT)])


@pytest.mark.parametrize("kind", ["nifti", "seg", "rtstruct", "slices"])
class TestMissingSlices:
    @pytest.fixture
    def columns(self, kind, mask, tmp_path):
        if kind == "slices":
            return {"slices": "-110 to -102.5 mm"}
        drawn = ex.seg({"a": LESION}) if kind == "seg" else ex.rtstruct({"a": ex.lesion_contours()})
        return {"mask": mask if kind == "nifti" else save(drawn, tmp_path / "mask.dcm")}

    @pytest.mark.parametrize("lost", [[5], [5, 6], [4], [7], [4, 5, 6, 7], [3, 5]], ids=str)
    def test_inside_the_lesion_are_refused(self, ct, columns, lost):
        for z in lost:
            (ct / f"{z:03}.dcm").unlink()
        assert "a slice is missing inside the lesion" in refusal(ct, **columns).cause

    @pytest.mark.parametrize("lost", [1, 3, 8])
    def test_elsewhere_do_no_harm(self, ct, columns, lost):
        (ct / f"{lost:03}.dcm").unlink()
        lesion = read(ct, **columns)
        np.testing.assert_array_equal(lesion.image.read_hu(lesion.slices), CHEST.voxels[4:8])
        np.testing.assert_allclose(lesion.image.thickness_mm, 2.5)


def test_a_gap_is_refused_though_the_mask_was_drawn_around_it(ct, tmp_path):
    (ct / "005.dcm").unlink()
    around = LESION & (np.arange(12) != 5)[:, None, None]
    cause = refusal(ct, save(ex.seg({"a": around}), tmp_path / "seg")).cause
    assert "missing inside the lesion, between -110.00 and -105.00 mm" in cause
