"""Segmentations are read back with plain pydicom, and placed by the standard's own formula."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from pydicom.config import IGNORE
from pydicom.dataelem import DataElement

from shared_models.ct.lesion import read_image
from shared_models.ct.scan import Mask
from shared_models.ct.write_seg import TYPE_2, write_seg
from shared_models.errors import InputError
from tests.ct import exports as ex
from tests.ct.exports import CHEST, LESION
from tests.ct.plain_seg import marked_points, source_values

STUDY = {"StudyInstanceUID": "1.2.3"}
SLICES = [4, 7]
AREA = Mask(slices=tuple(SLICES), voxels=LESION[SLICES])
MARKED = [(z, y, x) for z, y, x in np.argwhere(LESION) if z in SLICES]
TILTED = replace(CHEST, steps=np.array([[0, 0, 2.5], [0, 0.864, 0.252], [0.7, 0, 0]]))


def written(folder, sources):
    scan = read_image(ex.save_series(sources, folder / "ct"))
    write_seg(scan, AREA, folder / "seg.dcm", label="area", note="research")
    return pydicom.dcmread(folder / "seg.dcm")


def assert_in_place(seg, grid=CHEST):
    expected = sorted(grid.position(*at).round(3).tolist() for at in MARKED)
    np.testing.assert_allclose(sorted(marked_points(seg).round(3).tolist()), expected, atol=2e-3)


def enhanced(grid):
    dataset = ex.enhanced_ct(grid)
    dataset.update(STUDY | {"SeriesInstanceUID": ex.SERIES_UID})
    return dataset


def geometry_by_frame():
    dataset = enhanced(CHEST)
    for group in dataset.PerFrameFunctionalGroupsSequence:
        group.update(dataset.SharedFunctionalGroupsSequence[0])
    del dataset.SharedFunctionalGroupsSequence
    return dataset


SOURCES = {
    "plain": lambda: ex.ct_slices(**STUDY),
    "flipped": lambda: ex.ct_slices(CHEST.stored(signs=(-1, -1, -1)), **STUDY),
    "mirrored": lambda: ex.ct_slices(CHEST.stored(signs=(1, 1, -1)), **STUDY),
    "on its side": lambda: ex.ct_slices(CHEST.stored((0, 2, 1), (1, -1, 1)), **STUDY),
    "multi-frame": lambda: [enhanced(CHEST.stored(signs=(1, -1, 1)))],
    "two multi-frame files": lambda: [enhanced(CHEST[:6]), enhanced(CHEST[6:])],
    "geometry by frame": lambda: [geometry_by_frame()],
}


@pytest.mark.parametrize("kind", SOURCES)
def test_the_area_lies_in_its_place_and_on_the_frames_that_it_names(tmp_path, kind):
    seg = written(tmp_path, sources := SOURCES[kind]())
    assert_in_place(seg)
    assert sorted(source_values(seg, tmp_path / "ct")) == sorted(CHEST.voxels[at] for at in MARKED)
    (series,) = seg.ReferencedSeriesSequence
    assert (seg.StudyInstanceUID, series.SeriesInstanceUID) == ("1.2.3", ex.SERIES_UID)
    assert (seg.FrameOfReferenceUID, seg.PatientID) == (ex.FRAME_UID, "P1")
    known = {(source.SOPClassUID, source.SOPInstanceUID) for source in sources}
    for references in (series.ReferencedInstanceSequence, seg.SourceImageSequence):
        named = [(r.ReferencedSOPClassUID, r.ReferencedSOPInstanceUID) for r in references]
        assert set(named) <= known
        assert len(named) == min(len(sources), len(SLICES))
    measures = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    assert measures.SpacingBetweenSlices == 2.5


def test_a_tilted_gantry(tmp_path):
    assert_in_place(written(tmp_path, ex.ct_slices(TILTED, **STUDY)), TILTED)


def test_what_an_anonymiser_removed_or_spoilt_is_no_obstacle(tmp_path):
    sources = ex.ct_slices(**STUDY)
    for source in sources:
        del source.PatientID, source.FrameOfReferenceUID
        source.SOPClassUID = "1.2.999"
        source.PatientSex = "UNKNOWN"
        source.add(DataElement("PatientBirthDate", "DA", "00000000", validation_mode=IGNORE))
    seg = written(tmp_path, sources)
    assert_in_place(seg)
    assert all(keyword in seg for keyword in TYPE_2)
    assert (seg.PatientID, seg.PatientSex, seg.PatientBirthDate) == ("", "UNKNOWN", "00000000")


@pytest.mark.parametrize(("charset", "name"), [("ISO_IR 192", "王^小明"), ("ISO_IR 144", "Иванов")])
def test_the_patients_name_survives(tmp_path, charset, name):
    sources = ex.ct_slices(SpecificCharacterSet=charset, PatientName=name, **STUDY)
    assert written(tmp_path, sources).PatientName == name


def test_a_series_outside_any_study_is_refused(tmp_path):
    with pytest.raises(InputError, match="no StudyInstanceUID"):
        written(tmp_path, ex.ct_slices())
