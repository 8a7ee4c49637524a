import csv
import re
import shutil
import socket
import sys
from urllib.parse import unquote

import pydicom
import pytest
import SimpleITK as sitk
import typer
from PIL import Image
from typer.testing import CliRunner

from client.pictures import SIZE_PX, read_measures
from client.prepare import prepare_site
from lungfed import client_commands
from shared_models.errors import InputError
from shared_models.preprocess.cache import open_cohort
from shared_models.preprocess.cache_files import claim, picture_file
from shared_models.storage import write_csv
from shared_models.study.file import make_study, read_study
from simulations.phantoms import write_phantoms


@pytest.fixture
def sheet(tmp_path):
    return write_phantoms(tmp_path / "export", patients_per_site=1, public_patients=0).cases


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "study.toml").write_text('recipe = "demo"')
    return tmp_path / "site"


def read_rows(sheet):
    return [row | {"exclude": ""} for row in csv.DictReader(sheet.read_text().splitlines())]


def write_rows(sheet, rows):
    write_csv(sheet, list(rows[0]), [list(row.values()) for row in rows])


def command(*words, **environment):
    app = typer.Typer()
    app.add_typer(client_commands.app, name="client")
    return CliRunner().invoke(app, ["client", "prepare", *map(str, words)], env=environment)


def counts(output):
    return {name: int(count) for count, name in re.findall(r"(?m)^ *(\d+)  (.+)$", output)}


@pytest.mark.slow
def test_the_command_exits_2_until_each_refused_case_is_excluded(sheet, site):
    rows = read_rows(sheet)
    rows[0] |= {"case_id": "[red]x[/red]", "label": "benign"}
    rows[1]["mask"], rows[2]["label"] = "SYNTHETIC.txt", "ipa"
    write_rows(sheet, rows)
    first = command(sheet, "--dir", site, "--workers", 2)
    assert first.exit_code == 2
    assert re.search(r"(?s)\[red\]x\[/red\]: .*'benign'.*SYNTHETIC.txt.*`exclude`", first.stderr)
    assert "Preparing cases: 2/2" in first.stdout
    assert counts(first.stdout).items() >= {"refused": 2, "prepared": 1, "class IAC": 1}.items()
    rows[0]["exclude"] = rows[1]["exclude"] = "no consent"
    write_rows(sheet, rows)
    second = command(sheet, LUNGFED_SITE=str(site))
    assert second.exit_code == 0
    expected = {"rows": 3, "refused": 0, "excluded": 2, "of which reused": 1}
    assert counts(second.stdout).items() >= expected.items()
    assert open_cohort(site / "cohort", read_study(site / "study.toml")).excluded == 2


def test_a_sheet_that_cannot_be_read_leaves_the_cache_alone(sheet, site):
    before = prepare_site(sheet, site, workers=0)
    result = command(sheet.with_name("typo.csv"), "--dir", site)
    assert (result.exit_code, "typo.csv" in result.stderr) == (2, True)
    assert open_cohort(site / "cohort", read_study(site / "study.toml")) == before.cohort
    assert before.page.exists()


def test_the_study_is_the_given_one_else_the_sites_else_the_default(sheet, site, tmp_path):
    write_rows(sheet, read_rows(sheet)[:1])
    given = tmp_path / "given.toml"
    given.write_text('models = ["ivista"]')
    for folder, study_file, study in [
        (site, given, read_study(given)),
        (site, None, make_study({"recipe": "demo"})),
        (tmp_path / "new", None, make_study({})),
    ]:
        prepare_site(sheet, folder, study_file=study_file, workers=0)
        assert len(open_cohort(folder / "cohort", study).cases) == 1
    made = [tmp_path / "new", *(tmp_path / "new").rglob("*")]
    assert {path.stat().st_mode & 0o077 for path in made} == {0}


def test_the_page_shows_refusals_then_outliers_then_the_rest(sheet, site):
    rows = read_rows(sheet)
    mask = sitk.ReadImage(sheet.parent / rows[1]["mask"]) * 0
    mask[80:86, 2:8, 3:5] = 1
    sitk.WriteImage(mask, sheet.parent / rows[1]["mask"])
    rows[2]["image"] = "absent"
    write_rows(sheet, rows)
    prepared = prepare_site(sheet, site, workers=0)
    page = prepared.page.read_text()
    assert re.findall("<h2>(.*?)</h2>", page) == [row["case_id"] for row in reversed(rows)]
    refused, outlier, plain = page.split("<article")[1:]
    assert "is not found" in refused
    assert "Only 0% of the mask lies inside the lungs" in outlier
    assert "it may be in the wrong place" in outlier
    assert "outlier" not in plain
    assert prepared.counts["outliers"] == 1
    sources = re.findall(r'<img src="(.*?)"', page)
    assert [Image.open(prepared.page.parent / unquote(s)).size for s in sources] == [SIZE_PX] * 2


def test_a_picture_is_redone_only_with_its_case_and_leaves_with_it(sheet, site):
    def pictures():
        cases = prepare_site(sheet, site, workers=0).cohort.cases
        return [picture_file(case.file).stat().st_ctime_ns for case in cases]

    rows, before = read_rows(sheet), pictures()
    mask = sheet.parent / rows[1]["mask"]
    mask.write_bytes(mask.read_bytes())
    write_rows(sheet, [rows[0] | {"label": "AAH"}, rows[1]])
    after = pictures()
    assert (after[0] == before[0], after[1] == before[1]) == (True, False)
    assert len(list(site.rglob("*.jpg"))) == 2
    stored = b"".join(path.read_bytes() for path in site.rglob("*") if path.is_file())
    assert rows[1]["patient_id"].encode() in stored
    assert rows[2]["patient_id"].encode() not in stored


def test_a_lost_picture_is_drawn_again(sheet, site):
    picture = picture_file(prepare_site(sheet, site, workers=0).cohort.cases[0].file)
    picture.unlink()
    assert prepare_site(sheet, site, workers=0).cohort.reused == 2
    assert picture.exists()


def test_a_second_run_does_not_disturb_the_pages(sheet, site):
    page = prepare_site(sheet, site, workers=0).page
    with claim(page.parent, purpose="review"), pytest.raises(InputError, match="another run"):
        prepare_site(sheet, site, workers=0)
    assert page.exists()


def test_neither_the_network_nor_a_pretrained_model_is_used(sheet, tmp_path, monkeypatch):
    def refuse(*_):
        pytest.fail("The network was used")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    for module in ("torch", "timm", "lungmask", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, module, None)
    write_rows(sheet, read_rows(sheet)[:1])
    assert prepare_site(sheet, tmp_path / "site", workers=0).counts["prepared"] == 1


@pytest.mark.slow
def test_real_exports_are_prepared_and_leave_no_identifier(data, series, site, tmp_path):
    shutil.copy(data / "iq-slices" / "image" / "slice-c5a29e.jpg", tmp_path / "slice.jpg")
    mask = data / "lidc-nodules" / "mask" / "LIDC-IDRI-0012_R_4.nii.gz"
    rt = series("4d-lung-113")
    write_csv(
        tmp_path / "cases.csv",
        ["patient_id", "label", "image", "mask", "roi", "series", "slices"],
        [
            ["a", "AIS", series("lidc-0012"), mask, "", "", ""],
            ["b", "IAC", rt / "ct", rt / "rtstruct.dcm", "Tumor_c40", "", ""],
            ["c", "IAC", series("lung-dx-a0002"), "", "", "3", "14-16"],
            ["d", "MIA", "slice.jpg", "", "", "", ""],
            ["e", "IAC", series("lung-dx-a0002"), "", "", "", "14-16"],
        ],
    )
    cohort = prepare_site(tmp_path / "cases.csv", site, workers=0).cohort
    assert ["radiomics" in case.inputs for case in cohort.cases] == [True, True, False, False]
    assert read_measures(picture_file(cohort.cases[0].file)).share_in_lungs > 0.9
    assert "1.3.6.1.4.1.14519" in str(cohort.refused[0])
    stored = b"".join(path.read_bytes() for path in (site / "cohort").iterdir())
    assert not re.search(rb"1\.3\.6\.1\.4|LIDC|lidc|4d-lung|Lung_Dx|Tumor", stored)


def test_two_scans_of_one_dicom_patient_under_two_ids_are_refused(sheet, site):
    first, second, _ = read_rows(sheet)
    for path in (sheet.parent / second["image"]).iterdir():
        scan = pydicom.dcmread(path)
        scan.PatientID = first["patient_id"]
        scan.save_as(path)
    refused = prepare_site(sheet, site, workers=0).cohort.refused
    assert {case.case_id for case in refused} == {first["case_id"], second["case_id"]}
