import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve

from shared_models.evaluation.counts import score_counts
from shared_models.evaluation.metrics import summarise


def scores_for(groups, lesions=300, confidence=1.0):
    rng = np.random.default_rng(0)
    targets = rng.integers(groups, size=lesions)
    return confidence * (rng.normal(size=(lesions, groups)) + np.eye(groups)[targets]), targets


def summary(logits, targets, seeds=None, groups="abc"):
    seeds = range(len(targets)) if seeds is None else seeds
    counts = score_counts(logits, targets, logits.argmax(1), seeds)
    return summarise(list(groups[: logits.shape[1]]), **counts)


@pytest.mark.parametrize("confidence", [0.05, 1, 6])
@pytest.mark.parametrize("groups", [2, 3])
def test_counts_summed_over_sites_give_the_pooled_metrics(groups, confidence):
    logits, targets = scores_for(groups, confidence=confidence)
    p, called = softmax(logits, axis=1), logits.argmax(1)
    parts = np.split(np.arange(300), [0, 40, 200])
    sites = [score_counts(logits[r], targets[r], called[r], r) for r in parts]
    totals = {name: sum(site[name] for site in sites) for name in sites[0]}
    found = summarise(list("abc"[:groups]), **totals)
    scores = p[:, 1] if groups == 2 else p
    auc = metrics.roc_auc_score(targets, scores, multi_class="ovr")
    assert found.auc == pytest.approx(auc, abs=0.001)
    assert found.auc_interval[0] < auc < found.auc_interval[1]
    assert found.accuracy == pytest.approx(metrics.accuracy_score(targets, called))
    assert found.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(targets, called)
    )
    assert found.brier == pytest.approx(metrics.brier_score_loss(targets, scores), abs=1e-5)
    areas = [np.trapezoid(*np.array(points).T[::-1]) for points in found.roc.values()]
    assert np.mean(areas) == pytest.approx(auc, abs=0.001)
    for index, own in enumerate(found.by_group.values()):
        inside, said = targets == index, called == index
        expected = {
            "auc": metrics.roc_auc_score(inside, p[:, index]),
            "sensitivity": metrics.recall_score(inside, said),
            "specificity": metrics.recall_score(~inside, ~said),
            "precision": metrics.precision_score(inside, said),
            "f1": metrics.f1_score(inside, said),
        }
        assert {name: one.value for name, one in own.items()} == pytest.approx(expected, abs=0.001)
        assert all(one.interval[0] < one.value < one.interval[1] for one in own.values())


def test_precision_recall_and_calibration_curves_are_scikit_learns():
    logits, targets = scores_for(2, 3000)
    found, p = summary(logits, targets), softmax(logits, axis=1)[:, 1]
    recall, precision = np.array(found.precision_recall["b"]).T
    average = np.diff(recall, prepend=0) @ precision
    assert average == pytest.approx(metrics.average_precision_score(targets, p), abs=0.002)
    observed, expected = calibration_curve(targets, p, n_bins=10)
    np.testing.assert_allclose(found.calibration["b"], np.c_[expected, observed], atol=0.01)


def test_more_lesions_of_the_same_patients_do_not_narrow_the_intervals():
    logits, targets = scores_for(2, 60)

    def widths(copies, seeds):
        found = summary(logits.repeat(copies, 0), targets.repeat(copies), seeds)
        return np.ptp([found.auc_interval, found.accuracy_interval, found.brier_interval], axis=1)

    once = widths(1, range(60))
    assert widths(4, np.arange(60).repeat(4)) == pytest.approx(once)
    assert (widths(4, range(240)) < 0.7 * once).all()


def test_a_paired_difference_is_surer_than_either_score():
    logits, targets = scores_for(2)
    worse, better = summary(logits, targets), summary(logits + 0.05 * np.eye(2)[targets], targets)
    difference = better.minus(worse)
    assert difference.value == pytest.approx(better.auc - worse.auc)
    assert 0 < difference.interval[0] < difference.value < difference.interval[1]
    assert np.ptp(difference.interval) < 0.2 * np.ptp(better.auc_interval)


def test_what_is_undefined_is_none():
    found = summary(np.array([[0.0, 1]] * 3), [1, 1, 1])
    assert (found.auc, found.auc_interval, found.balanced_accuracy) == (None, None, None)
    assert [one.value for one in found.by_group["a"].values()] == [None, None, 1, None, None]
    assert found.minus(found).value is None
