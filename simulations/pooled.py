"""Baselines that need every patient in one place, and so exist only in a simulation."""

from collections.abc import Iterator, Mapping

import numpy as np

from server.state import RunState
from shared_models.bundle.lesions import Splits, cases_for, split_cases, targets_of
from shared_models.bundle.scoring import Scored, summed_scores
from shared_models.bundle.unaided import Unaided
from shared_models.bundle.workbench import Workbench
from shared_models.evaluation.calibration import Calibration
from shared_models.evaluation.results import Results
from shared_models.preprocess.cache import Cohort
from shared_models.study.plan import undistilled
from shared_models.study.splits import Split, derive_seed
from shared_models.terminal import OnProgress
from shared_models.training.store import read_input

# A tree's probabilities can be 0, whose logarithm is no score.
LEAST_PROBABILITY = 1e-9


def with_pooled(
    results: Results,
    bench: Workbench,
    state: RunState,
    cohorts: Mapping[str, Cohort],
    on_progress: OnProgress,
) -> Results:
    """`results` and the pooled baselines that the study asks for, on the same folds and the same
    bootstrap draws."""
    study, scored = bench.study, []
    homes = {case.case_id: cohort for cohort in cohorts.values() for case in cohort.cases}
    cases = [case for cohort in cohorts.values() for case in cohort.cases]
    wanted = study.simulation
    for fold in range(study.split.runs if wanted.pooled or wanted.classifiers else 0):
        on_progress("Pooled baselines", fold, study.split.runs)
        splits = split_cases(study, cases, fold)
        for model in study.models if wanted.pooled else ():
            job = undistilled(bench.jobs, model)
            first = {n: state.first_weights(bench.jobs[n]) for n in (*job.frozen, job.name)}
            scored.append(Unaided(bench, splits).train_and_test(job, first, f"{model}_pooled"))
        if wanted.classifiers:
            scored += _classifiers(bench, splits)
        on_progress("Pooled baselines", fold + 1, study.split.runs)
    pooled = summed_scores(scored, lambda case: homes[case.case_id])
    return results.model_copy(update={"models": results.models | pooled})


def _classifiers(bench: Workbench, splits: Splits) -> Iterator[Scored]:
    """I-VISTA's Table 2: scikit-learn's defaults, on standardised radiomic features."""
    from sklearn import ensemble, linear_model, neighbors, svm, tree
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    study, job = bench.study, bench.jobs["radiomics"]
    seed = derive_seed(study, "classifiers") % 2**32
    train = cases_for(job, splits, Split.TRAIN, Split.FUSION)
    test, targets = cases_for(job, splits, Split.TEST), targets_of(train, study, job)
    known, unseen = (
        np.array([read_input(case.file, "radiomics").numpy() for case in part])
        for part in (train, test)
    )
    counts = np.bincount(targets).tolist()
    as_they_are = Calibration.unfitted([count / len(targets) for count in counts], counts)
    for name, classifier in {
        "decision_tree": tree.DecisionTreeClassifier(random_state=seed),
        "logistic_regression": linear_model.LogisticRegression(max_iter=1000),
        "svm": svm.SVC(),
        "adaboost": ensemble.AdaBoostClassifier(random_state=seed),
        "knn": neighbors.KNeighborsClassifier(min(5, len(train))),
        "random_forest": ensemble.RandomForestClassifier(random_state=seed),
    }.items():
        fitted = make_pipeline(StandardScaler(), classifier).fit(known, targets)
        if name == "svm":  # It has no probabilities: its margins stand for logits.
            margins = fitted.decision_function(unseen)
            logits = np.c_[0 * margins, margins] if margins.ndim == 1 else margins
        else:
            logits = np.log(fitted.predict_proba(unseen).clip(min=LEAST_PROBABILITY))
        yield Scored(study, name, job, test, logits, as_they_are)
