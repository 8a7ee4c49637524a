import csv
from collections import Counter

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from shared_models.ct.lesion import read_lesion
from shared_models.ct.sheet import read_sheet
from shared_models.errors import InputError
from shared_models.preprocess.lungs import segment_lesion
from shared_models.study.schema import Study
from simulations.phantoms import write_phantoms
from simulations.phantoms.chest import make_chest
from simulations.phantoms.cohort import CLASS_MIX
from simulations.phantoms.nodules import TYPICAL, Nodule, sample_nodule
from simulations.phantoms.scanners import SCANNERS


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    return write_phantoms(folder, patients_per_site=16, public_patients=3)


def rows(sheet):
    return list(csv.DictReader(sheet.read_text().splitlines()))


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def first_case_of_each_site(phantoms):
    cases = read_sheet(phantoms.cases, Study().labels).cases
    return list({case.site: case for case in reversed(cases)}.values())


def test_sites_differ_in_class_mix_and_some_patients_have_two_nodules(phantoms):
    labelled = rows(phantoms.cases)
    counts = Counter((row["site"], row["label"]) for row in labelled)
    assert set(counts) == {(site, label) for site in CLASS_MIX for label in TYPICAL}
    assert counts["site-b", "IAC"] < counts["site-a", "IAC"] < counts["site-c", "IAC"]
    assert Counter(Counter(row["patient_id"] for row in labelled).values()) == {1: 45, 2: 3}


def test_the_public_pool_has_masks_no_labels_and_other_patients(phantoms):
    public = rows(phantoms.public)
    assert list(public[0]) == ["case_id", "patient_id", "image", "mask"]
    assert [(phantoms.public.parent / row["mask"]).is_file() for row in public] == [True] * 3
    assert not {r["patient_id"] for r in public} & {r["patient_id"] for r in rows(phantoms.cases)}


def test_every_file_says_that_it_is_synthetic_and_has_its_own_uid(phantoms):
    folder = phantoms.cases.parent
    assert "synthetic" in (folder / "SYNTHETIC.txt").read_text()
    headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in folder.rglob("*.dcm")]
    assert len({header.SOPInstanceUID for header in headers}) == len(headers) > 400
    for header in headers:
        assert header.file_meta.MediaStorageSOPInstanceUID == header.SOPInstanceUID
        for text in (header.ImageType, header.ImageComments, header.SeriesDescription):
            assert "SYNTHETIC" in text


def test_sites_differ_in_scanner(phantoms):
    headers = [pydicom.dcmread(c.image / "001.dcm") for c in first_case_of_each_site(phantoms)]
    for name in ("PixelSpacing", "SliceThickness", "ConvolutionKernel", "Manufacturer"):
        assert len({str(header[name].value) for header in headers}) == 3


def test_an_independent_reader_finds_the_same_nodule_in_every_storage_order(phantoms):
    for case in first_case_of_each_site(phantoms):
        scan = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(case.image)))
        mask = sitk.Resample(sitk.ReadImage(case.mask), scan, interpolator=sitk.sitkNearestNeighbor)
        theirs = sitk.GetArrayFromImage(scan)[sitk.GetArrayFromImage(mask) > 0]
        lesion = read_lesion(case)
        ours = lesion.image.read_hu(lesion.mask.slices)[lesion.mask.voxels]
        assert sorted(ours) == sorted(theirs)
        assert -650 < ours.mean() < 30


def test_the_lung_segmenter_finds_lungs_round_the_nodule(phantoms):
    for case in first_case_of_each_site(phantoms):
        lesion = read_lesion(case)
        lungs = segment_lesion(lesion, lesion.mask.slices, Study().preprocess)
        assert 0.15 < lungs.mean() < 0.3
        assert lungs[lesion.mask.voxels].all()


@pytest.mark.parametrize("scanner", SCANNERS, ids=lambda scanner: scanner.kernel)
@pytest.mark.parametrize(("diameter_mm", "solid_share"), [(8, 0), (30, 0), (20, 0.8)])
def test_a_nodule_is_drawn_whole_with_its_size_and_solid_part(scanner, diameter_mm, solid_share):
    nodule = Nodule(diameter_mm=diameter_mm, solid_share=solid_share)
    chest = make_chest([nodule], scanner, np.random.default_rng(0))
    (mask,) = chest.masks
    volume_mm3 = mask.sum() * scanner.pixel_mm**2 * scanner.thickness_mm
    assert np.cbrt(6 * volume_mm3 / np.pi) == pytest.approx(diameter_mm, rel=0.1)
    assert not mask[[0, -1]].any()
    assert (chest.hu[mask] > -240).mean() == pytest.approx(solid_share**3, abs=0.1)


def test_classes_overlap_so_that_an_ideal_reader_is_good_but_not_perfect():
    rng = np.random.default_rng(0)
    labels = rng.choice(list(TYPICAL), 5000, p=np.mean(list(CLASS_MIX.values()), axis=0))
    nodules = [sample_nodule(label, rng) for label in labels]
    features = [[np.log(nodule.diameter_mm), nodule.solid_share] for nodule in nodules]
    groups = (labels == "MIA") + 2 * (labels == "IAC")
    scores = LogisticRegression(C=100).fit(features, groups).predict_proba(features)
    assert roc_auc_score(groups == 2, scores[:, 2]) == pytest.approx(0.95, abs=0.015)
    assert roc_auc_score(groups, scores, multi_class="ovr") == pytest.approx(0.93, abs=0.015)


def test_a_seed_fixes_every_byte_even_over_earlier_phantoms(tmp_path):
    write_phantoms(tmp_path / "a", seed=1, patients_per_site=1, public_patients=1)
    write_phantoms(tmp_path / "b", seed=2, patients_per_site=2, public_patients=2)
    first, other = contents(tmp_path / "a"), contents(tmp_path / "b")
    assert all(first[name] != other.get(name) for name in first if name.suffix == ".dcm")
    write_phantoms(tmp_path / "b", seed=1, patients_per_site=1, public_patients=1)
    assert contents(tmp_path / "b") == first


def test_a_folder_of_other_files_is_refused_untouched(tmp_path):
    (tmp_path / "cases.csv").write_text("mine")
    with pytest.raises(InputError, match="something other than phantoms"):
        write_phantoms(tmp_path)
    assert list(contents(tmp_path).values()) == [b"mine"]
