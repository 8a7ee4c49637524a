import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.morphology import convex_hull_image

from shared_models.preprocess.morphology import convex_hull, dilate, fill_holes


@st.composite
def masks(draw, share):
    shape = draw(st.tuples(st.integers(8, 30), st.integers(8, 30)))
    mask = np.random.default_rng(draw(st.integers(0, 10**6))).random(shape) < share
    mask[2, 2] = mask[3, 5] = mask[6, 3] = True
    return mask


@given(masks(0.01), st.floats(0, 40))
def test_dilation_equals_a_threshold_of_the_distance_transform(mask, radius):
    assert np.array_equal(dilate(mask, radius), ndimage.distance_transform_edt(~mask) <= radius)


@given(masks(0.01))
def test_the_hull_equals_scikit_images(mask):
    assert np.array_equal(convex_hull(mask), convex_hull_image(mask, offset_coordinates=False))


@given(masks(0.5))
def test_filled_holes_equal_scipys(mask):
    assert np.array_equal(fill_holes(mask), ndimage.binary_fill_holes(mask))
