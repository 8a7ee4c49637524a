import csv
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from shared_models.bundle.card import model_card
from shared_models.evaluation.census import Census
from shared_models.evaluation.cohort import WITHHELD, class_counts, flow, withhold
from shared_models.evaluation.credits import Credit, Provenance
from shared_models.evaluation.metrics import SiteScore
from shared_models.evaluation.report import write_results
from shared_models.evaluation.results import Period, Results, read_results
from shared_models.study.file import make_study
from shared_models.study.splits import Split
from tests.evaluation.test_metrics import scores_for, summary

HOSTILE = "=<script>$\\x$</script>|*"
NOBODY = dict.fromkeys(Split, 0)
CENSUS = Census(
    patients=NOBODY | {Split.TRAIN: 211, Split.VALIDATION: 3, Split.TEST: 57},
    lesions={"ivista": dict.fromkeys(Split, (0, 0)) | {Split.TRAIN: [123, 177]}},
    excluded=2,
    makers={"GE": 283, "Philips": 13, "Siemens": 4},
)


@pytest.mark.parametrize(
    ("counts", "shown"),
    [
        ([5, 0, 9], [5, 0, 9]),
        ([40, 4, 0, 9], [40, WITHHELD, 0, WITHHELD]),
        ([4, 2, 9], [WITHHELD, WITHHELD, 9]),
        ([1, 1, 50, 60], [WITHHELD, WITHHELD, WITHHELD, 60]),
        ([3], [WITHHELD]),
    ],
)
def test_a_small_count_is_withheld_and_cannot_be_had_by_subtraction(counts, shown):
    assert withhold(counts) == shown


def test_one_models_groups_do_not_give_away_the_others():
    lesions = {"ivista": {Split.TEST: [43, 20]}, "kdbbn": {Split.TEST: [3, 40, 20]}}
    shown = class_counts(Census(patients=NOBODY, lesions=lesions), [Split.TEST])
    assert shown == {"ivista": [WITHHELD] * 2, "kdbbn": [WITHHELD] * 3}


def test_the_flow_diagram_withholds_what_would_give_a_small_count_away():
    steps, leaves = flow(CENSUS)
    assert re.findall(r"\d+", str([steps, leaves])) == ["300", "271", "211"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, groups = tmp_path_factory.mktemp("report"), ["a", HOSTILE]
    study = make_study({"name": HOSTILE, "classes": groups, "roster": [{"name": HOSTILE}]})
    drawn = summary(*scores_for(2), groups=groups)
    drawn.by_site = {HOSTILE: SiteScore(lesions=30, auc=0.5)}
    results = Results.of(
        study,
        scored_on=HOSTILE,
        models={"ivista": drawn, "size": summary(np.zeros((3, 2)), [1, 1, 1], groups=groups)},
        census=CENSUS,
        participation=[Period(first_round=0, sites=[HOSTILE], study_digest="", after_training=0)],
    )
    write_results(study, results, folder)
    return study, results, folder


def test_names_stay_text_in_the_page_its_figures_and_its_tables(written):
    _, results, folder = written
    page = (folder / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert HOSTILE in ElementTree.parse(folder / "figures" / "ivista.svg").getroot().itertext()
    cells = [c for f in folder.glob("tables/*") for row in csv.reader(f.open()) for c in row]
    assert f"'{HOSTILE}" in cells
    assert HOSTILE not in cells
    assert read_results(folder) == results


def test_an_undefined_metric_says_so_in_the_page_and_the_tables(written):
    _, results, folder = written
    assert "undefined" in (folder / "report.html").read_text()
    ivista, size = csv.DictReader((folder / "tables" / "scores.csv").open())
    assert float(ivista["AUC high"]) == results.models["ivista"].auc_interval[1]
    assert (size["AUC"], size["AUC low"]) == ("undefined", "undefined")


def test_small_counts_are_in_no_file_of_the_report(written):
    makers = list(csv.reader((written[2] / "tables" / "scanner_makers.csv").open()))[1:]
    assert makers == [["GE", "283"], ["Philips", WITHHELD], ["Siemens", WITHHELD]]
    assert ">13<" not in (written[2] / "report.html").read_text()


def test_the_card_has_the_scores_and_credits_and_no_markup_from_names(written):
    study, results, _ = written
    credit = Credit(collection="LIDC-IDRI", doi="10.7937/x", licence="CC BY 3.0", scans=7)
    card = model_card(study, Provenance(credits=(credit,)), results)
    assert f"| I-VISTA | 300 | {results.models['ivista'].auc:.3f} (" in card
    assert "7 scans of LIDC-IDRI, The Cancer Imaging Archive, doi:10.7937/x, CC BY 3.0" in card
    assert r"=\<script\>" in card
    assert "<script>" not in card
