import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

from shared_models.errors import InputError, LungFedError
from shared_models.preprocess import cache_files
from shared_models.preprocess.cache import (
    Cohort,
    RefusedCase,
    mark_unfinished,
    open_cohort,
    read_case,
    write_index,
)
from shared_models.study.file import make_study
from shared_models.study.schema import Study


def cached(folder, number, values=(1, 2, 3)):
    file = cache_files.case_file(folder, f"{number:032x}")
    arrays = {"radiomics": np.array(values), "uncropped": np.array([[1, 1, 0], [0, 0, 0]])}
    cache_files.write_entry(file, arrays, fingerprint=f"scan{number}", patient_token=None)
    return read_case(file, case_id=f"c{number}", patient_id=f"p{number // 2}", label="AIS")


@pytest.fixture
def cohort(tmp_path):
    cases = tuple(cached(tmp_path, number) for number in range(3))
    cohort = Cohort(cases=cases, refused=(RefusedCase(case_id="bad"),), excluded=2)
    write_index(tmp_path, cohort, Study())
    return cohort


def test_a_cohort_opens_as_it_was_written_with_its_counts(cohort, tmp_path):
    opened = open_cohort(tmp_path, make_study({"seed": 4, "name": "another"}))
    assert opened == cohort
    assert (opened.listed, opened.patients) == (6, 2)
    assert opened.cases[0].inputs == {"radiomics", "uncropped"}
    assert opened.cases[0].uncropped_slices == 1


def test_a_strided_array_is_stored_in_its_own_order(tmp_path):
    view = np.arange(6).reshape(2, 3).T
    cache_files.write_entry(tmp_path / "case", {"a": view}, fingerprint="", patient_token=None)
    assert load_file(tmp_path / "case")["a"].tolist() == view.tolist()


def test_the_digest_ignores_row_order_and_folders(cohort, tmp_path):
    elsewhere = tuple(cached(tmp_path / "elsewhere", number) for number in (2, 0, 1))
    assert Cohort(cases=elsewhere).digest == cohort.digest


def test_the_digest_follows_cases_labels_patients_and_inputs(cohort, tmp_path):
    first, *rest = cohort.cases
    changed = [
        replace(first, case_id="other"),
        replace(first, label="IAC"),
        replace(first, patient_id="other"),
        cached(tmp_path, 0, values=(1, 2, 4)),
        cached(tmp_path, 0, values=[(1, 2, 3)]),
    ]
    digests = {Cohort(cases=(case, *rest)).digest for case in changed}
    assert len(digests | {cohort.digest, Cohort(cases=tuple(rest)).digest}) == 7


def test_training_is_refused_with_every_refused_case_listed(cohort):
    error = InputError("a.dcm", "it is cut short", "Export it again")
    refused = (*cohort.refused, RefusedCase(case_id="worse", error=error))
    with pytest.raises(LungFedError, match=r"(?s)bad: .*worse: a.dcm: it is cut short.*`exclude`"):
        replace(cohort, refused=refused).require_complete()
    replace(cohort, refused=()).require_complete()


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ({"preprocess": {"patch_size": 32}}, "other preprocessing"),
        ({"models": ["kdbbn"]}, "other preprocessing or models"),
        ({"classes": ["AIS", "IAC"]}, "other classes"),
        ({"aliases": {"invasive": "IAC"}}, "other classes"),
    ],
)
def test_a_cohort_of_another_study_is_refused(cohort, tmp_path, stated, cause):
    with pytest.raises(InputError, match=cause):
        open_cohort(tmp_path, make_study(stated))


def test_an_absent_or_unfinished_cohort_is_refused(tmp_path):
    with pytest.raises(InputError, match="no cohort has been prepared"):
        open_cohort(tmp_path, Study())
    mark_unfinished(tmp_path)
    with pytest.raises(InputError, match="interrupted"):
        open_cohort(tmp_path, Study())


def test_a_damaged_case_is_named(cohort, tmp_path):
    file = cohort.cases[1].file
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match="c1 is missing or damaged"):
        open_cohort(tmp_path, Study())


def test_a_case_of_another_format_is_not_read(cohort, monkeypatch):
    monkeypatch.setattr(cache_files, "FORMAT", cache_files.FORMAT + 1)
    assert cache_files.read_entry(cohort.cases[0].file) is None


def test_opening_a_cohort_imports_neither_dicom_nor_torch():
    code = "import sys, shared_models.preprocess.overlap; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "shared_models.preprocess.cache" in modules
    assert not {"torch", "pydicom", "SimpleITK", "highdicom"} & set(modules)
