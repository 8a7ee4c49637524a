from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from shared_models.ct.scan import Lesion, Picture
from shared_models.errors import InputError
from shared_models.preprocess.inputs import model_inputs
from shared_models.preprocess.window import lung_window
from shared_models.study.preprocessing import Preprocess
from tests.preprocess.drawn import Chest, lesion_of, scan_of

BOTH = ("ivista", "kdbbn")
SMALL = Preprocess(max_slices=3, extract_slices=2, extract_size=64, cae_size=32)


def nodule(radii_mm=(0, 4, 6, 10, 8, 5, 0), pixel_mm=(2.0, 2.0), hu=30, reads=None):
    chests = [Chest(pixel_mm) for _ in radii_mm]
    voxels = [
        chest.add_nodule(20, 80, radius, hu) if radius else np.zeros_like(chest.lungs)
        for chest, radius in zip(chests, radii_mm, strict=True)
    ]
    return lesion_of([c.hu for c in chests], np.stack(voxels), pixel_mm=pixel_mm, reads=reads)


def test_shapes_and_types_and_each_slice_is_decoded_once():
    reads = []
    inputs = model_inputs(nodule(reads=reads), SMALL, BOTH)
    assert {name: (array.shape, array.dtype.name) for name, array in inputs.items()} == {
        "patches": ((3, 64, 64), "uint8"),
        "patch_masks": ((3, 64, 64), "uint8"),
        "lung_slices": ((3, 32, 32), "uint8"),
        "radiomics": ((52,), "float64"),
        "log_diameter": ((1,), "float64"),
        "extracts": ((2, 6, 64, 64), "uint8"),
        "extract_slices": ((2,), "int64"),
        "extract_boxes": ((2, 6, 4), "int64"),
        "uncropped": ((2, 3), "int64"),
    }
    assert sorted(reads) == [1, 2, 3, 4, 5]
    assert inputs["extract_slices"].tolist() == [3, 4]
    first, middle, last = inputs["patch_masks"].sum(axis=(1, 2))
    assert first < last < middle


@pytest.mark.parametrize("pixel_mm", [(0.5, 0.5), (0.6, 1.2)])
def test_patches_are_centred_and_to_scale_at_any_pixel_size(pixel_mm):
    inputs = model_inputs(nodule([10], pixel_mm), Preprocess(), ["ivista"])
    patch, mask = inputs["patches"][0], inputs["patch_masks"][0] / 255
    assert mask.sum() * 0.75**2 == pytest.approx(np.pi * 10**2, rel=0.02)
    assert ndimage.center_of_mass(mask) == pytest.approx((31.5, 31.5), abs=0.5)
    for axis in (0, 1):
        assert patch.any(axis=axis).sum() * 0.75 == pytest.approx(20 + 2 * 6, abs=1.5)


def test_patches_tell_calcified_from_solid():
    solid, calcified = (
        int(model_inputs(nodule([8], hu=hu), SMALL, ["ivista"])["patches"].max())
        for hu in (150, 400)
    )
    assert calcified - solid > 30


def test_kdbbn_sees_the_same_images_with_a_mask_or_with_slices():
    lesion = nodule()
    masked = model_inputs(lesion, SMALL, BOTH)
    unmasked = model_inputs(replace(lesion, mask=None, slices=(3, 4)), SMALL, BOTH)
    assert "patches" not in unmasked
    assert np.array_equal(masked["extracts"], unmasked["extracts"])


def test_a_public_scan_gives_the_middle_of_its_lungs():
    chest, reads = Chest((2.0, 2.0)), []
    abdomen = np.where(chest.body, 30, chest.hu)
    scan = scan_of([abdomen] * 60 + [chest.hu] * 60, chest.pixel_mm, reads=reads)
    inputs = model_inputs(Lesion(image=scan), SMALL, BOTH, public=True)
    assert all(80 <= index <= 100 for index in inputs["extract_slices"])
    assert inputs["lung_slices"].any(axis=(1, 2)).tolist() == [True] * 3
    assert len(set(reads)) == len(reads) < 20
    with pytest.raises(InputError, match="neither a mask nor slices"):
        model_inputs(Lesion(image=scan), SMALL, BOTH)


def test_a_case_that_serves_no_model_is_refused(tmp_path):
    picture = Picture(source=tmp_path, grey=lung_window(Chest().hu))
    for lesion in (Lesion(image=picture, slices=(0,)), replace(nodule(), mask=None)):
        with pytest.raises(InputError, match="serves none"):
            model_inputs(lesion, SMALL, ["ivista"])


def test_a_cropped_volume_needs_the_study_to_say_so():
    chest = Chest()
    voxels = chest.add_nodule(0, 110, 10)[None, 170:230, 280:340]
    lesion = lesion_of(chest.hu[None, 170:230, 280:340], voxels)
    with pytest.raises(InputError, match='field = "crop"'):
        model_inputs(lesion, SMALL, BOTH)
    inputs = model_inputs(lesion, Preprocess(field="crop"), BOTH)
    assert inputs["lung_slices"].all() and inputs["extracts"][0, 0].all()


def test_a_tumour_above_the_lungs_is_accepted_and_shown_to_the_cae():
    chest = Chest((2.0, 2.0))
    voxels = np.stack([np.zeros_like(chest.body), chest.ellipse(0, 72, 20, 20)])
    lesion = lesion_of([chest.hu, np.where(chest.body, 30, chest.hu)], voxels, pixel_mm=(2, 2))
    assert model_inputs(lesion, SMALL, BOTH)["lung_slices"].any()


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (64, 64)])
@pytest.mark.parametrize("levels", [1, 256])
def test_a_picture_without_lungs_is_shown_whole(shape, levels, tmp_path):
    grey = np.random.default_rng(0).integers(levels, size=shape, dtype=np.uint8) // 255 * 200
    lesion = Lesion(image=Picture(source=tmp_path, grey=grey), slices=(0,))
    assert model_inputs(lesion, SMALL, BOTH)["extract_boxes"][:, 0].tolist() == [[0, 0, *shape]]
