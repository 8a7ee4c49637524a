import numpy as np
import pytest

from shared_models.preprocess.crf import Kernels, dense_crf


def exact_crf(grey, prior, kernels):
    """Mean-field inference with every pair of pixels written out."""
    y, x = (axis.ravel() for axis in np.indices(grey.shape))
    apart = (y[:, None] - y) ** 2 + (x[:, None] - x) ** 2
    unlike = (grey.reshape(-1, 1).astype(float) - grey.ravel()) ** 2
    pairwise = 0
    for exponent, weight in (
        (apart / kernels.smoothness_px**2, kernels.smoothness_weight),
        (
            apart / kernels.appearance_px**2 + unlike / kernels.appearance_grey**2,
            kernels.appearance_weight,
        ),
    ):
        kernel = np.exp(-exponent / 2)
        pairwise += weight * kernel / np.sqrt(np.outer(kernel.sum(1), kernel.sum(1)))
    q = start = np.column_stack([1 - prior.ravel(), prior.ravel()])
    for _ in range(kernels.iterations):
        q = start * np.exp(pairwise @ q)
        q /= q.sum(axis=1, keepdims=True)
    return q[:, 1].reshape(grey.shape)


@pytest.mark.parametrize("kernels", [Kernels(), Kernels(appearance_px=6, iterations=2)])
def test_the_grid_agrees_with_an_exact_dense_crf(kernels):
    y, x = np.indices((32, 44))
    disc, shifted = (np.hypot(y - 16, x - centre) < 11 for centre in (20, 24))
    noise = np.random.default_rng(0).normal(0, 15, disc.shape)
    grey = (np.where(disc, 70, 170) + noise).astype(np.uint8)
    prior = np.where(shifted, 0.7, 0.3).astype(np.float32)
    fast, exact = dense_crf(grey, prior, kernels), exact_crf(grey, prior, kernels)
    assert abs(fast - exact).mean() < 0.002
    assert abs(fast - exact).max() < 0.05
    assert ((fast > 0.5) != disc).sum() < 0.5 * (shifted != disc).sum()
