"""`flwr server fetch` on idc-index's real index, with its downloads sent to loopback."""

import json
import os
import shutil
import sys
import threading
from types import SimpleNamespace

import pytest

from server.fetch import idc
from server.fetch.catalogue import COLLECTIONS
from server.fetch.manifest import MANIFEST_FILE
from server.fetch.selection import select
from server.pool import prepare_pool, public_credits
from shared_models.errors import InputError
from shared_models.study.file import make_study
from shared_models.terminal import silent
from tests.ct import exports as ex
from tests.deployment.parties import lungfed
from tests.fetch.bucket import Bucket

pytestmark = pytest.mark.slow
STUDY = make_study({"recipe": "demo", "models": ["ivista"], "preprocess": {"field": "crop"}})
AGREED = ("--yes", "--non-commercial")


@pytest.fixture(scope="module")
def server():
    with Bucket(idc._client().index) as bucket, pytest.MonkeyPatch.context() as patch:
        patch.setattr("idc_index.index.aws_endpoint_url", bucket.url)
        for name in [name for name in os.environ if "proxy" in name.lower() or "AWS_" in name]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        threading.Thread(target=bucket.serve_forever, daemon=True).start()
        yield bucket
        bucket.shutdown()


@pytest.fixture(autouse=True)
def bucket(server, monkeypatch):
    """With room on the disk for the real files, which the made-up ones are far smaller than."""
    server.reset()
    monkeypatch.setattr("psutil.disk_usage", lambda _: SimpleNamespace(free=10**12))
    return server


def fetch(public, *words, **options):
    return lungfed("server", "fetch", *words, "--public", public, **options)


def listing(folder, *ids):
    (folder / "patients.txt").write_text("\r\n".join(ids), encoding="utf-8-sig")
    return "--patients", folder / "patients.txt"


def pool_of(source, cache):
    said = []
    pool = prepare_pool(source, STUDY, cache, unet=None, on_progress=silent, say=said.append)
    return {case.case_id: "patches" in case.inputs for case in pool.cases}, said


def test_each_patient_gets_one_plain_axial_chest_ct_and_a_mask_for_each_lesion():
    index = idc._client().index.set_index("SeriesInstanceUID")
    chosen = {manifest.collection: manifest for manifest in select(COLLECTIONS, None, None, print)}
    for manifest in chosen.values():
        images = index.loc[[scan.image.uid for scan in manifest.scans]]
        assert images.PatientID.is_unique and set(images.Modality) == {"CT"}
        assert not images.SeriesDescription.str.contains("COR|SAG|MIP|SCOUT|BX", case=False).any()
        for scan in manifest.scans:
            assert index.StudyInstanceUID[[one.uid for one in scan.series]].nunique() == 1
    lung1, lung3, cptac, lidc = (chosen[collection.name].scans for collection in COLLECTIONS)
    assert (len(lung1), len(lung3), len(lidc)) == (422, 89, 1006)
    assert {len(scan.masks) for scan in lung1} == {1}
    # 36 outlines of 12 nodules.
    assert (lidc[11].patient_id, len(lidc[11].masks)) == ("LIDC-IDRI-0012", 12)
    picked = {scan.patient_id: index.SeriesDescription[scan.image.uid] for scan in cptac}
    assert picked["C3L-00422"] == "CHEST LUNG SS30"  # Not its PET/CT, nor its later studies.
    assert "C3L-00893" not in picked  # It has only the scans of a biopsy.


@pytest.mark.parametrize(
    ("options", "answer"), [(["--yes"], None), ([], "n\n"), ([], "\n"), ([], "y\nn\n")]
)
def test_non_commercial_data_needs_a_yes_of_its_own(tmp_path, bucket, options, answer):
    words = ["CPTAC-LUAD", "nsclc_radiomics", *options]
    said = fetch(tmp_path / "public", *words, answer=answer, status=2)
    for shown in ("422 scans and 422 masks, 27.5 GB", "CC BY-NC 3.0", "PF0M9REI", "data-usage"):
        assert said.index(shown) < said.index("Nothing was downloaded")
    assert (bucket.asked, list(tmp_path.iterdir())) == ([], [])


@pytest.mark.parametrize(
    ("ids", "words", "message"),
    [
        ([], ["LIDC-IDRI"], "it lists no patient"),
        (["LUNG1-001"], ["LIDC-IDRI"], "none of its patients"),
        (["11LU013"], ["CPTAC-LUAD"], "none of its patients"),  # Slides alone.
        (["LUNG1-001"], [""], "Choose from NSCLC-Radiomics, "),
        (["LUNG1-001"], ["NSCLC-Radiomics", "--limit", 0], "--limit"),
        (["LUNG1-001"], [], "COLLECTION"),
    ],
)
def test_an_empty_selection_downloads_nothing(tmp_path, bucket, ids, words, message):
    said = fetch(tmp_path / "public", *words, *listing(tmp_path, *ids), *AGREED, status=2)
    assert (message in said, bucket.asked) == (True, [])


def test_a_full_disk_is_refused_before_the_first_download(tmp_path, bucket, monkeypatch):
    monkeypatch.setattr("psutil.disk_usage", lambda _: SimpleNamespace(free=10**9))
    assert "lower --limit" in fetch(tmp_path, "LIDC-IDRI", "--yes", status=2)
    assert bucket.asked == []


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(idc, "_client", idc._client.__wrapped__)
    monkeypatch.setitem(sys.modules, "idc_index", None)
    assert 'pip install ".[fetch]"' in fetch(tmp_path, "LIDC-IDRI", status=2)


def test_a_broken_transfer_is_reported_and_resumed(tmp_path, bucket):
    words = [public := tmp_path / 'it\'s "public"', "NSCLC-Radiomics", "--limit", 2]
    bucket.broken = {("LUNG1-001", "CT"), ("LUNG1-002", "RTSTRUCT")}
    said = fetch(*words, answer="y\ny\n", status=2)
    assert "LUNG1-001 did not arrive whole: 133 of 134 files came (AccessDenied" in said
    assert pool_of(public, tmp_path / "cache") == ({"NSCLC-Radiomics/LUNG1-002": False}, [])
    assert [credit.scans for credit in public_credits(public)] == [1]

    bucket.reset()
    fetch(*words, *AGREED)
    assert bucket.asked == [("LUNG1-001", "CT"), ("LUNG1-002", "RTSTRUCT")]
    assert list(pool_of(public, tmp_path / "cache")[0].values()) == [True, True]

    bucket.reset()
    assert "0 MB to download" in fetch(*words, *AGREED)
    assert bucket.asked == []
    (lost := next(public.glob("*/LUNG1-002/CT_*/7.dcm"))).unlink()
    fetch(*words, *AGREED)
    assert (bucket.asked, lost.exists()) == ([("LUNG1-002", "CT")], True)


def test_it_stops_when_nothing_arrives(tmp_path, bucket):
    bucket.broken = {(f"LUNG3-0{n}", "CT") for n in range(1, 10)}
    said = fetch(tmp_path, "NSCLC-Radiomics-Genomics", *AGREED, status=2)
    assert ("Check the network" in said, len(bucket.asked)) == (True, 3)
    assert public_credits(tmp_path) == []


@pytest.fixture(scope="module")
def fetched(server, tmp_path_factory):
    """Three fetches into a coordinator's folder, two of them of one collection."""
    folder = tmp_path_factory.mktemp("fetched")
    lungfed("server", "init", folder / "server", "--host", "127.0.0.1")
    words = ["server", "fetch", "--dir", folder / "server"]
    lungfed(*words, "LIDC-IDRI", "--limit", 1, "--yes")
    lungfed(*words, "NSCLC-Radiomics", "--limit", 1, *AGREED)
    ids = listing(folder, " lidc-idri-0003", "", "C3L-00263", "[b]nobody")
    said = lungfed(*words, "LIDC-IDRI", "CPTAC-LUAD", *ids, "--yes")
    assert "for 1 of the listed patients: '[b]nobody'" in said
    return folder / "server" / "public"


@pytest.fixture
def public(fetched, tmp_path):
    return shutil.copytree(fetched, tmp_path / "public")


NODULES = [f"LIDC-IDRI/LIDC-IDRI-0003{suffix}" for suffix in ("", "#2", "#3", "#4")]
CPTAC, LIDC, LUNG1 = "CPTAC-LUAD/C3L-00263", "LIDC-IDRI/LIDC-IDRI-0001", "NSCLC-Radiomics/LUNG1-001"
FETCHED = {CPTAC: False} | dict.fromkeys([LIDC, *NODULES, LUNG1], True)


def test_every_fetch_and_the_users_own_scans_are_in_the_pool(public, tmp_path):
    ex.save_series(ex.ct_slices(), public / "ours")
    shutil.copytree(public / CPTAC, public / "downloaded by hand")
    half = ex.ct_slices(ex.chest(seed=5), PatientID="P2", SeriesInstanceUID="1.7")
    ex.save_series(half, public / "LIDC-IDRI" / ".incoming" / "1.7")
    assert pool_of(public, tmp_path / "cache") == (FETCHED | {"P1": False}, [])

    rows = f"patient_id,image,exclude\nmine,ours,\nC3L-00263,{CPTAC},too noisy\n"
    (public / "cases.csv").write_text(rows)
    assert set(pool_of(public, tmp_path / "cache")[0]) == {"mine", *FETCHED} - {CPTAC}


def test_a_bad_mask_loses_no_scan_and_a_bad_scan_no_other(public, tmp_path):
    for pattern in (f"{LIDC}/CT_*/5.dcm", f"{LUNG1}/RTSTRUCT_*/*", f"{NODULES[0]}/SEG_*/*"):
        ex.cut(min(public.glob(pattern)), -40)
    cases, said = pool_of(public, tmp_path / "cache")
    assert (cases.pop(CPTAC), cases.pop(LUNG1)) == (False, False)
    assert list(cases.values()) == [True] * 3 and set(cases) < set(NODULES)
    assert [line.split()[0] for line in said] == ["Kept", "Kept", "Skipped"]
    assert (LUNG1 in said[1], LIDC in said[2]) == (True, True)


def test_credits_count_the_scans_that_are_there(public, tmp_path):
    def owed(source):
        return [(c.doi[-8:], c.licence, c.scans) for c in public_credits(source)]

    lidc = [("lo9ql9sx", "CC BY 3.0", 2), ("h7umfurq", "CC BY 3.0", 2)]
    cptac, lung1 = ("pat12tbs", "CC BY 4.0", 1), ("pf0m9rei", "CC BY-NC 3.0", 1)
    assert owed(public) == [cptac, *lidc, lung1]
    assert owed(public / "LIDC-IDRI") == lidc
    assert public_credits(public)[0].collection == "CPTAC-LUAD"
    (public / "some.csv").write_text(f"patient_id,image\na,{LUNG1}\n")
    assert owed(public / "some.csv") == [lung1]
    shutil.rmtree(public / LUNG1)
    assert owed(public) == [cptac, *lidc]
    assert owed(tmp_path) == owed(tmp_path / "absent") == []


@pytest.mark.parametrize(("change", "fix"), [({"format": 2}, "Upgrade"), ({"scans": 1}, "Delete")])
def test_a_manifest_that_cant_be_read_is_refused(fetched, tmp_path, change, fix):
    stored = json.loads((fetched / "LIDC-IDRI" / MANIFEST_FILE).read_text())
    (tmp_path / MANIFEST_FILE).write_text(json.dumps(stored | change))
    with pytest.raises(InputError, match=fix):
        public_credits(tmp_path)
