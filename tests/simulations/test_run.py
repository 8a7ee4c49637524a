"""`simulations/run.py` and `lungfed predict`, from files to files."""

import csv
import json
import shutil

import pytest
import tomli_w
from safetensors import safe_open

import lungfed as api
from shared_models.evaluation.tables import CLASSIFIERS
from shared_models.study.file import read_study
from tests.deployment.parties import KDBBN_ONLY, SMALL_STUDY, lungfed, write_site_sheet

pytestmark = pytest.mark.slow
DISTILLED = {"models": ["kdbbn"], "kdbbn": {"rounds": 1, "epochs": 1}}


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def simulate(folder, phantoms, *options, study=SMALL_STUDY, status=0):
    (folder / "study.toml").write_text(tomli_w.dumps(study | {"synthetic": False}))
    words = ["--study", folder / "study.toml", "--cases", phantoms.cases, "--out", folder / "run"]
    return lungfed("simulate", *words, *options, status=status)


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture(scope="module")
def run(tmp_path_factory, few_phantoms):
    folder = tmp_path_factory.mktemp("simulation")
    said = simulate(folder, few_phantoms, "--public", few_phantoms.public.parent)
    (folder / "run" / "terminal").write_text(said)
    return folder / "run"


def test_every_output_says_that_it_is_synthetic(run):
    texts = [
        "terminal",
        "metrics.json",
        "report.html",
        "model/model.json",
        "model/README.md",
        "model/study.toml",
    ]
    for path in [*(run / name for name in texts), *run.glob("sites/*/runs/*/*.csv")]:
        assert "synthetic" in path.read_text().lower()
    assert read_study(run / "model" / "study.toml").synthetic
    with safe_open(run / "model" / "kdbbn.safetensors", "np") as file:
        assert "Synthetic" in file.metadata()["notice"]


def test_predict_gives_the_scores_that_evaluation_gave(run, few_phantoms, tmp_path):
    evaluated = {r["case_id"]: r for f in run.glob("sites/*/runs/*/*.csv") for r in read_rows(f)}
    rows = [row for row in read_rows(few_phantoms.cases) if row["case_id"] in evaluated][::-1]
    for row in rows:
        row.update({name: few_phantoms.cases.parent / row[name] for name in ("image", "mask")})
    model = shutil.copytree(run / "model", tmp_path / "moved")
    lungfed(
        "predict",
        model,
        write_rows(tmp_path / "test.csv", rows),
        "--out",
        tmp_path / "out",
        "--no-pages",
    )

    predicted = read_rows(tmp_path / "out" / "predictions.csv")
    columns = ["ivista_G1", "ivista_G2", "kdbbn_AIS", "kdbbn_MIA", "kdbbn_IAC"]
    assert list(predicted[0]) == [
        "case_id",
        *columns,
        "assigned_ivista",
        "assigned_kdbbn",
        "flags",
        "note",
    ]
    assert len(predicted) == len(evaluated) > 20
    for column in columns:
        expected = [float(evaluated[row["case_id"]][column]) for row in predicted]
        assert [float(row[column]) for row in predicted] == pytest.approx(expected, abs=2e-6)
        assert max(expected) - min(expected) > 1e-3
    for name, scores in metrics_of(tmp_path / "out")["models"].items():
        assert scores["auc"] == pytest.approx(metrics_of(run)["models"][name]["auc"])
        assert scores["confusion"] == metrics_of(run)["models"][name]["confusion"]
    assert (tmp_path / "out" / "report.html").exists()


def test_predict_needs_no_label_and_leaves_ivista_blank_without_a_mask(run, few_phantoms, tmp_path):
    image = few_phantoms.cases.parent / read_rows(few_phantoms.cases)[0]["image"]
    row = {"case_id": "=1+1", "patient_id": "p", "image": image, "slices": "4"}
    sheet = write_rows(tmp_path / "new.csv", [row])
    lungfed("predict", run, sheet, "--out", tmp_path / "out")
    (found,) = read_rows(tmp_path / "out" / "predictions.csv")
    assert (found["case_id"], found["ivista_G2"]) == ("'=1+1", "")
    assert not (tmp_path / "out" / "report.html").exists()
    from_python = api.load(run).predict(sheet).probabilities["=1+1"]
    assert from_python["kdbbn_IAC"] == float(found["kdbbn_IAC"])
    assert "already holds" in lungfed("predict", run, sheet, "--out", tmp_path / "out", status=2)


def test_predict_refuses_a_bad_row_and_a_damaged_model(run, few_phantoms, tmp_path):
    sheet = write_rows(tmp_path / "new.csv", [{"patient_id": "lost", "image": "nowhere"}])
    assert "lost" in lungfed("predict", run, sheet, "--out", tmp_path / "out", status=2)
    weights = shutil.copytree(run / "model", tmp_path / "model") / "swin.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    said = lungfed(
        "predict", weights.parent, few_phantoms.cases, "--out", tmp_path / "out", status=2
    )
    assert "swin.safetensors" in said
    assert not (tmp_path / "out").exists()


def test_a_finished_run_is_not_written_over(run, few_phantoms):
    before = (run / "metrics.json").read_bytes()
    assert "already holds" in simulate(run.parent, few_phantoms, "--public-share", 0.1, status=2)
    assert (run / "metrics.json").read_bytes() == before


def test_a_pool_is_set_aside_before_folds_and_patients_are_dealt_to_sites(tmp_path, few_phantoms):
    study = SMALL_STUDY | DISTILLED
    assert "--public-share" in simulate(tmp_path, few_phantoms, study=study, status=2)
    simulate(tmp_path, few_phantoms, "--public-share", 0.1, "--sites", 4, study=study)
    metrics = metrics_of(tmp_path / "run")
    assert metrics["participation"][0]["sites"] == ["site-1", "site-2", "site-3", "site-4"]
    public = metrics["distillation"]["kdbbn"]["public_scans"]
    labelled = sum(map(sum, metrics["census"]["lesions"]["kdbbn"].values()))
    assert 0 < public == len(read_rows(few_phantoms.cases)) - labelled


def test_a_public_scan_of_a_patient_in_the_cohort_is_refused(tmp_path, few_phantoms):
    shutil.copytree(few_phantoms.cases.parent / "scans/phantom-site-b-002", tmp_path / "pool/scan")
    said = simulate(
        tmp_path, few_phantoms, "--public", tmp_path / "pool", study=KDBBN_ONLY, status=2
    )
    assert "shares patients with the cohort" in said
    assert "phantom-site-b-002" in said


def test_a_folder_of_real_dicom_series_serves_as_the_pool(tmp_path, few_phantoms, series):
    study = SMALL_STUDY | {"distillation": SMALL_STUDY["distillation"] | {"models": ["kdbbn"]}}
    pool = ("--public", series("lung-dx-a0002"))
    assert "with masks" in simulate(tmp_path, few_phantoms, *pool, status=2)
    simulate(tmp_path, few_phantoms, *pool, study=study)
    assert metrics_of(tmp_path / "run")["distillation"]["kdbbn"]["public_scans"] == 2


def test_a_sheet_without_sites_asks_for_their_number(tmp_path, few_phantoms):
    rows = read_rows(write_site_sheet(few_phantoms, "site-a", tmp_path / "cases.csv"))
    sheet = write_rows(tmp_path / "cases.csv", [row | {"site": ""} for row in rows])
    said = simulate(tmp_path, few_phantoms, "--cases", sheet, study=KDBBN_ONLY, status=2)
    assert "--sites N" in said


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_demo_learns_and_with_shuffled_labels_does_not(tmp_path, shuffled):
    lungfed("simulate", "--out", tmp_path, *(["--shuffle-labels"] if shuffled else []))
    metrics = metrics_of(tmp_path)
    assert metrics["distillation"].keys() == {"ivista", "kdbbn"}
    for name in ("ivista", "kdbbn"):
        low, high = metrics["models"][name]["auc_interval"]
        assert low < 0.5 < high if shuffled else metrics["models"][name]["auc"] >= 0.8


def test_options_give_cross_validation_and_every_baseline(tmp_path, few_phantoms):
    study = SMALL_STUDY | {"models": ["ivista"], "distillation": {"models": []}}
    keys = ["split.folds=2", "simulation.classifiers=true", "federation.method=fedprox"]
    keys.append("ivista.cae_pretraining.rounds=0")
    options = ["--cross-validate", "--compare", *(f"--set={key}" for key in keys)]
    assert "2-fold cross-validation" in simulate(tmp_path, few_phantoms, *options, study=study)
    metrics = metrics_of(tmp_path / "run")
    against = {"swin", "cae", "radiomics", "size", "ivista_alone", "ivista_pooled"}
    assert metrics["differences"]["ivista"].keys() == against
    assert metrics["models"].keys() == {"ivista", *against, *CLASSIFIERS}
    lesions = len(read_rows(few_phantoms.cases))
    assert {scores["lesions"] for scores in metrics["models"].values()} == {lesions}
    assert min(metrics["models"][name]["auc"] for name in ("size", *CLASSIFIERS)) > 0.6
    assert "by FedProx" in (tmp_path / "run" / "report.html").read_text()
    assert sum(metrics["census"]["spacings"].values()) == lesions
    assert not metrics["census"]["makers"]["not recorded"]


@pytest.mark.parametrize(
    ("key", "said"), [("kdbbn.alpha", "a key and a value"), ("kdbbn.alfa=1", "did you mean alpha")]
)
def test_a_key_that_cannot_be_set_is_named(tmp_path, few_phantoms, key, said):
    assert said in simulate(tmp_path, few_phantoms, "--set", key, status=2)


def test_only_a_sites_own_report_shows_its_cases(run):
    (own,) = run.glob("sites/1-*/runs/*/report.html")
    assert "Worst cases" in own.read_text()
    assert "phantom-site-a-" in own.read_text()
    assert "phantom-site-b-" not in own.read_text()
    shared = [run / "report.html", run / "metrics.json", *run.glob("tables/*"), *run.glob("*/*.md")]
    assert not any("phantom-site" in path.read_text() for path in shared)


def test_a_users_own_tables_are_not_written_over(run, few_phantoms, tmp_path):
    (tmp_path / "run" / "tables").mkdir(parents=True)
    assert "holds tables" in simulate(tmp_path, few_phantoms, "--public-share", 0.1, status=2)
    said = lungfed("predict", run, few_phantoms.cases, "--out", tmp_path / "run", status=2)
    assert "holds tables" in said
