import numpy as np
import pytest
from scipy.special import softmax

from shared_models.evaluation.calibration import Calibration


def sample(prevalence, lesions):
    """Targets, and the true log likelihoods of each lesion under each group."""
    rng = np.random.default_rng(0)
    targets = rng.choice(len(prevalence), lesions, p=prevalence)
    signal = 1.5 * np.eye(len(prevalence))[targets]
    return targets, 1.5 * (signal + rng.normal(size=signal.shape))


def fitted(logits, targets, trained, counts, patients):
    unfitted = Calibration.unfitted(trained, counts)
    return unfitted.fitted(unfitted.histogram(logits, targets), patients)


@pytest.mark.parametrize("prevalence", [(0.9, 0.1), (0.7, 0.05, 0.25)])
def test_an_overconfident_rebalanced_model_gives_nearly_true_probabilities(prevalence):
    targets, likelihoods = sample(prevalence, 20_000)
    truth, even = (
        softmax(likelihoods + np.log(prevalence), axis=1),
        [1 / len(prevalence)] * len(prevalence),
    )
    logits, counts = 3 * likelihoods, [round(1000 * share) for share in prevalence]
    calibration = fitted(logits, targets, even, counts, len(targets))
    found = calibration.apply(logits)
    before, after = (np.abs(p - truth).mean() for p in (softmax(logits, axis=1), np.exp(found)))
    # Exact for two groups; with more, each against the rest is an approximation.
    assert after < before / (20 if len(prevalence) == 2 else 4)
    assert np.exp(found).mean(0) == pytest.approx(prevalence, abs=0.01)
    assert (calibration.assign(found) == likelihoods.argmax(1)).mean() > 0.95


def test_rebalancing_is_undone_exactly_without_validation():
    trained, counts = [0.5, 0.2, 0.3], [70, 5, 25]
    _, likelihoods = sample(trained, 100)
    found = Calibration.unfitted(trained, counts).apply(likelihoods + np.log(trained))
    np.testing.assert_allclose(np.exp(found), softmax(likelihoods + np.log(counts), axis=1))


def test_many_lesions_of_few_patients_move_it_little():
    targets, likelihoods = sample((0.5, 0.5), 2000)
    few, many = (
        fitted(np.add(likelihoods, [0, 2]), targets, [0.5] * 2, [1, 1], n) for n in (4, 2000)
    )
    assert many.offsets[0] == pytest.approx(-2, abs=0.25)
    assert -0.5 < few.offsets[0] < 0
