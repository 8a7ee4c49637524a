import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

from shared_models.evaluation.counts import score_counts
from shared_models.evaluation.metrics import summarise
from shared_models.evaluation.report import write_results
from shared_models.evaluation.results import Results
from shared_models.study.file import make_study


def scores_for(groups, lesions=300, confidence=1.0):
    rng = np.random.default_rng(0)
    targets = rng.integers(groups, size=lesions)
    return confidence * (rng.normal(size=(lesions, groups)) + np.eye(groups)[targets]), targets


@pytest.mark.parametrize("confidence", [0.05, 1, 6])
@pytest.mark.parametrize("groups", [2, 3])
def test_counts_summed_over_sites_give_the_pooled_metrics(groups, confidence):
    logits, targets = scores_for(groups, confidence=confidence)
    sites = [score_counts(logits[r], targets[r], r) for r in np.split(np.arange(300), [0, 40, 200])]
    totals = {name: sum(site[name] for site in sites) for name in sites[0]}
    found, p = summarise(list("abc"[:groups]), **totals), softmax(logits, axis=1)
    auc = roc_auc_score(targets, p[:, 1] if groups == 2 else p, multi_class="ovr")
    assert found.auc == pytest.approx(auc, abs=0.001)
    assert found.auc_interval[0] < auc < found.auc_interval[1]
    assert found.accuracy == pytest.approx(accuracy_score(targets, p.argmax(1)))
    assert found.balanced_accuracy == pytest.approx(balanced_accuracy_score(targets, p.argmax(1)))
    areas = [np.trapezoid(*np.array(points).T[::-1]) for points in found.roc.values()]
    assert np.mean(areas) == pytest.approx(auc, abs=0.001)


def test_more_lesions_of_the_same_patients_do_not_narrow_the_interval():
    logits, targets = scores_for(2, 60)

    def width(copies, seeds):
        counts = score_counts(logits.repeat(copies, 0), targets.repeat(copies), seeds)
        return np.ptp(summarise(["a", "b"], **counts).auc_interval)

    once = width(1, range(60))
    assert width(4, np.arange(60).repeat(4)) == pytest.approx(once)
    assert width(4, range(240)) < 0.7 * once


def test_an_undefined_metric_says_so_and_names_stay_text(tmp_path):
    hostile = "<script>$\\x$</script>"
    scores = summarise([hostile, "b"], **score_counts(np.zeros((3, 2)), [1, 1, 1], range(3)))
    assert (scores.auc, scores.auc_interval, scores.balanced_accuracy) == (None, None, None)
    logits, targets = scores_for(2)
    drawn = summarise(["a", hostile], **score_counts(logits, targets, range(300)))
    study = make_study({"name": hostile})
    models = {"ivista": scores, "kdbbn": drawn}
    write_results(Results.of(study, scored_on=hostile, models=models), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "undefined" in page
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
