import gc
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from PIL import Image
from safetensors.numpy import load_file

from shared_models.ct.case import Case
from shared_models.ct.lesion import read_lesion
from shared_models.ct.sheet import RefusedRow, Sheet, read_sheet
from shared_models.errors import InputError, LungFedError
from shared_models.preprocess import worker
from shared_models.preprocess.batch import prepare_cases
from shared_models.preprocess.cache import open_cohort
from shared_models.preprocess.inputs import model_inputs
from shared_models.preprocess.overlap import load_link_key, shared_patients, shared_scans
from shared_models.study.file import amend, make_study
from simulations.phantoms import write_phantoms

STUDY = make_study({"recipe": "demo"})


@pytest.fixture
def rows(tmp_path):
    """Three patients, whose sheet ids aren't their DICOM ids."""
    sheet = write_phantoms(tmp_path / "export", patients_per_site=1, public_patients=0).cases
    cases = read_sheet(sheet, STUDY.labels).cases
    return [replace(c, case_id=f"c{n}", patient_id=f"p{n}") for n, c in enumerate(cases)]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cohort"


@pytest.fixture
def reads(monkeypatch):
    """The images that have been read in this process."""
    paths, read_image = [], worker.read_image

    def counted(path, series):
        paths.append(path)
        return read_image(path, series)

    monkeypatch.setattr(worker, "read_image", counted)
    return paths


def prepare(rows, folder, study=STUDY, *, refused=(), **options):
    sheet = Sheet(cases=tuple(rows), refused=refused)
    return prepare_cases(sheet, study, folder, **{"workers": 0} | options)


def ids(cases):
    return [case.case_id for case in cases]


def draw(lesion, inputs, settings):
    return b"picture"


def on_slices(row, slices):
    return replace(row, case_id=f"{row.case_id}-{slices}", mask=None, slices=slices)


def edit_series(folder, **elements):
    for file in folder.iterdir():
        image = pydicom.dcmread(file)
        image.update(elements)
        image.save_as(file)


@pytest.mark.slow
def test_workers_cache_the_model_inputs_in_sheet_order_and_report_progress(rows, folder):
    steps = []
    cohort = prepare(rows[::-1], folder, workers=2, on_progress=lambda *step: steps.append(step))
    assert ids(cohort.cases) == ["c2", "c1", "c0"]
    assert open_cohort(folder, STUDY) == cohort
    assert steps[-4:] == [("Preparing cases", done, 3) for done in range(4)]
    for row, case in zip(rows[::-1], cohort.cases, strict=True):
        expected = model_inputs(read_lesion(row), STUDY.preprocess, STUDY.models)
        np.testing.assert_equal(load_file(case.file), expected)
        assert (case.inputs, case.label) == (set(expected), row.label)
    assert prepare(rows, folder.with_name("again")).digest == cohort.digest


def test_a_series_shared_by_rows_is_read_once(rows, folder, reads):
    cohort = prepare([rows[0], rows[1], on_slices(rows[0], "3")], folder)
    assert len(cohort.cases) == 3
    assert reads == [rows[0].image, rows[1].image]


def test_new_labels_and_ids_need_no_reading(rows, folder, reads):
    before = prepare(rows, folder)
    renamed = [replace(rows[0], label="AAH", case_id="x", patient_id="y"), *rows[1:]]
    after = prepare(renamed, folder, amend(STUDY, {"seed": 7}))
    assert (len(reads), before.reused, after.reused) == (3, 0, 3)
    assert (after.cases[0].label, after.cases[0].patient_id) == ("AAH", "y")
    assert after.digest != before.digest


@pytest.mark.parametrize("change", ["image", "mask", "row", "damage"])
def test_only_the_case_that_changed_is_redone(rows, folder, reads, change):
    before = prepare(rows, folder)
    if change == "image":
        edit_series(rows[1].image, RescaleIntercept=-1014)
    elif change == "mask":
        rows[1].mask.write_bytes(rows[1].mask.read_bytes())
    elif change == "row":
        rows[1] = on_slices(rows[1], "3")
    else:
        before.cases[1].file.write_bytes(b"")
    after = prepare(rows, folder)
    assert (reads[3:], after.reused) == ([rows[1].image], 2)
    assert (after.digest == before.digest) == (change in ("mask", "damage"))
    assert set(folder.glob("case-*")) == {case.file for case in after.cases}


def test_other_preprocessing_redoes_everything(rows, folder):
    prepare(rows, folder)
    cohort = prepare(rows, folder, amend(STUDY, {"preprocess": {"patch_size": 64}}))
    assert cohort.reused == 0
    assert load_file(cohort.cases[0].file)["patches"].shape[-1] == 64


def test_a_public_case_without_a_mask_is_not_reused_as_a_labelled_one(rows, folder):
    bare = [replace(rows[0], mask=None)]
    assert len(prepare(bare, folder, public=True).cases) == 1
    assert "neither a mask nor slices" in str(prepare(bare, folder).refused[0])


def test_withdrawn_and_excluded_rows_leave_nothing_behind(rows, folder):
    rows[1:] = [replace(row, patient_id="withdrawn", case_id="withdrawn") for row in rows[1:]]
    prepare(rows, folder, draw=draw)
    (folder / ".abcd_123.partial").write_text("withdrawn")
    cohort = prepare([rows[0], replace(rows[1], exclude="withdrawn consent")], folder)
    assert (ids(cohort.cases), cohort.excluded, cohort.listed) == (["c0"], 1, 2)
    kept = cohort.cases[0].file
    assert set(folder.glob("case-*")) == {kept, kept.with_suffix(".jpg")}
    assert not any(b"withdrawn" in file.read_bytes() for file in folder.iterdir())


def test_a_withdrawal_holds_even_if_the_run_is_stopped(rows, folder):
    def stop(*_):
        raise KeyboardInterrupt

    (withdrawn,) = prepare(rows[:1], folder).cases
    with pytest.raises(KeyboardInterrupt):
        prepare(rows[1:], folder, draw=stop)
    assert not withdrawn.file.exists()
    assert "p0" not in (folder / "cohort.json").read_text()


def test_every_problem_is_reported_and_blocks_training_until_mended_or_excluded(rows, folder):
    mask = rows[0].mask.read_bytes()
    rows[0].mask.write_bytes(mask[:40])
    shutil.rmtree(rows[1].image)
    unknown = RefusedRow(case_id="c9", error=InputError("sheet", "unknown label", "Mend it"))
    cohort = prepare(rows, folder, refused=(unknown,))
    assert (ids(cohort.cases), ids(cohort.refused)) == (["c2"], ["c9", "c0", "c1"])
    sources = [refusal.error.source for refusal in cohort.refused]
    assert sources == ["sheet", str(rows[0].mask), str(rows[1].image)]
    with pytest.raises(LungFedError, match=r"(?s)3 of 4.*c9.*c0.*c1"):
        open_cohort(folder, STUDY).require_complete()
    rows[0].mask.write_bytes(mask)
    prepare([rows[0], replace(rows[1], exclude="lost"), rows[2]], folder)
    open_cohort(folder, STUDY).require_complete()


@pytest.mark.slow
def test_a_crash_or_a_bug_refuses_that_case_alone(rows, folder):
    def fragile(lesion, inputs, settings):
        if lesion.mask is None and len(lesion.slices) == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if lesion.mask is None:
            raise IndexError("a bug")
        return b"picture"

    sheet = [on_slices(rows[0], "3"), *rows, on_slices(rows[1], "3-4")]
    cohort = prepare(sheet, folder, workers=2, draw=fragile)
    assert ids(cohort.cases) == ["c0", "c1", "c2"]
    crash, bug = map(str, cohort.refused)
    assert "crashed" in crash
    assert "IndexError: a bug" in bug


def test_a_fault_of_the_whole_run_is_raised_once(rows, folder):
    study = amend(STUDY, {"preprocess": {"lungs": "unet", "unet_sha256": "0" * 64}})
    with pytest.raises(LungFedError, match="no weights file"):
        prepare(rows, folder, study)
    with pytest.raises(InputError, match="SHA-256"):
        prepare(rows, folder, study, unet=rows[0].mask)


def test_two_scans_of_one_dicom_patient_need_one_id_unless_everybody_has_it(rows, folder, tmp_path):
    for row in rows[:2]:
        edit_series(row.image, PatientID="MRN4711")
    rows = [on_slices(row, "3") for row in rows]
    cohort = prepare(rows, folder, link_key=b"key")
    assert ids(cohort.refused) == ["c0-3", "c1-3"]
    assert "patients p0, p1 have one DICOM PatientID" in str(cohort.refused[0])
    merged = [replace(rows[0], patient_id="p1"), *rows[1:]]
    assert prepare(merged, folder, link_key=b"key").reused == 3
    fourth = shutil.copytree(rows[0].image, tmp_path / "fourth")
    for image in (rows[2].image, fourth):
        edit_series(image, PatientID="MRN4711", RescaleIntercept=-1014)
    rows.append(replace(rows[0], case_id="c3", patient_id="p3", image=fourth))
    assert len(prepare(rows, folder, link_key=b"key").cases) == 4


def test_a_copy_of_a_scan_under_another_patient_is_refused(rows, folder, tmp_path):
    prepare(rows, folder)
    copy = shutil.copytree(rows[0].image, tmp_path / "copy")
    edit_series(copy, PatientID="other", SeriesInstanceUID="1.2.3", StudyInstanceUID="1.2.4")
    twin = replace(rows[0], case_id="twin", patient_id="p9", image=copy)
    cohort = prepare([*rows, twin], folder)
    assert ids(cohort.refused) == ["c0", "twin"]
    assert "same scan is listed under patients p0, p9" in str(cohort.refused[0])
    assert prepare([*rows, replace(twin, patient_id="p0")], folder).reused == 4


def test_cohorts_are_matched_by_scan_and_by_patient(rows, tmp_path):
    key = load_link_key(tmp_path / "key")
    for row in rows[:2]:
        edit_series(row.image, PatientID="MRN4711")
    edit_series(rows[2].image, PatientID="Anonymous")

    def cohort(name, row, **changes):
        key = load_link_key(tmp_path / "key")
        return prepare([replace(row, **changes)], tmp_path / name, link_key=key)

    site, follow_up = cohort("site", rows[0]), cohort("follow-up", rows[1])
    twin, stranger = cohort("twin", rows[0], patient_id="p9"), cohort("stranger", rows[2])
    named = cohort("named", rows[2], patient_id="MRN4711")
    assert shared_scans(twin, site) == [(twin.cases[0], site.cases[0])]
    assert not shared_scans(follow_up, site)
    reopened = open_cohort(tmp_path / "site", STUDY)
    matched = [bool(shared_patients(c, reopened, key)) for c in (twin, follow_up, named, stranger)]
    assert matched == [True, True, True, False]
    assert stranger.cases[0].patient_token is None
    with pytest.raises(ValueError, match="link key"):
        shared_patients(twin, prepare(rows[:1], tmp_path / "site"), key)


def test_the_cache_is_its_owners_alone_and_holds_no_names_dates_uids_or_paths(rows, folder):
    edit_series(rows[0].image, PatientID="MRN4711", StudyDate="19870605")
    shutil.rmtree(rows[1].image)
    header = pydicom.dcmread(rows[0].image / "001.dcm")
    folder.mkdir(0o755)
    prepare(rows, folder, link_key=b"a secret", draw=draw)
    stored = b"".join(os.fsencode(file.name) + file.read_bytes() for file in folder.iterdir())
    uids = [element.value for element in header if element.VR == "UI"]
    private = [header.PatientName, "MRN4711", "19870605", "a secret", "phantom", folder.parent.name]
    assert [text for text in (*private, *uids) if str(text).encode() in stored] == []
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}


def test_files_that_it_did_not_make_are_never_deleted(rows, folder):
    prepare(rows, folder)
    others = [folder / name for name in ("notes.txt", "case-1.jpg", "model.safetensors")]
    for file in others:
        file.touch()
    prepare([], folder)
    assert all(file.exists() for file in others)
    export = rows[0].image.parents[1]
    before = sorted(export.iterdir()), export.stat().st_mode
    with pytest.raises(InputError, match="files that LungFed didn't make"):
        prepare(rows, export)
    assert (sorted(export.iterdir()), export.stat().st_mode) == before


def test_a_second_run_on_the_folder_is_refused(rows, folder):
    refusals = []

    def intrude(*_):
        with pytest.raises(InputError, match="another run") as refusal:
            prepare([], folder)
        refusals.append(refusal)

    assert len(prepare(rows, folder, on_progress=intrude).cases) == 3
    assert refusals


KILLED_RUN = """
import os, signal, sys
from pathlib import Path
from shared_models.ct.sheet import read_sheet
from shared_models.preprocess.batch import prepare_cases
from shared_models.study.file import make_study

def draw(lesion, inputs, settings, parent=os.getpid()):
    assert not {"torch", "timm", "huggingface_hub"} & set(sys.modules)
    if "site-c" in str(lesion.image.source):
        os.kill(parent, signal.SIGKILL)
        signal.pause()
    return b"picture"

study = make_study({"recipe": "demo"})
sheet = read_sheet(Path(sys.argv[1]), study.labels)
prepare_cases(sheet, study, Path(sys.argv[2]), workers=1, draw=draw)
"""


@pytest.mark.slow
def test_a_killed_run_leaves_no_worker_and_is_resumed(rows, folder, reads, tmp_path):
    command = [sys.executable, "-c", KILLED_RUN, tmp_path / "export" / "cases.csv", folder]
    # This returns only once the worker too has let go of the pipes.
    killed = subprocess.run(command, capture_output=True, timeout=120)
    assert killed.returncode == -signal.SIGKILL, killed.stderr.decode()
    with pytest.raises(InputError, match="interrupted"):
        open_cohort(folder, STUDY)
    resumed = prepare(rows, folder)
    assert (resumed.reused, reads) == (2, [rows[2].image])
    assert resumed.digest == prepare(rows, tmp_path / "fresh").digest


@pytest.mark.slow
def test_memory_is_flat_from_50_cases_to_500(tmp_path, monkeypatch):
    """Cheap stand-ins of half a megabyte a case, a fifth of them refused after they are made."""

    def inputs(lesion, *_, **__):
        arrays = {"extracts": np.ones(500_000, np.uint8)}
        if int(lesion.image.source.stem) % 5 == 0:
            raise InputError(lesion.image.source, "it is odd", "Exclude it")
        return arrays

    monkeypatch.setattr(worker, "model_inputs", inputs)
    rng = np.random.default_rng(0)
    rows = [
        Case(case_id=f"{n}", patient_id=f"{n}", image=tmp_path / f"{n}.png") for n in range(500)
    ]
    for row in rows:
        Image.fromarray(rng.integers(256, size=(128, 128), dtype=np.uint8)).save(row.image)
    peaks = []
    for count in (5, 50, 500):
        gc.collect()
        tracemalloc.start()
        cohort = prepare(rows[:count], tmp_path / f"cohort-{count}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(cohort.cases) == 0.8 * count
        shutil.rmtree(tmp_path / f"cohort-{count}")
    assert (peaks[2] - peaks[1]) / 450 < 5000
