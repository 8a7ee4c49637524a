import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from client.pictures import TILE_PX, Measures, draw_case, read_measures
from client.pictures_outliers import rank
from client.pictures_page import CASES_PER_PAGE, clear_pages, write_pages
from shared_models.ct.lesion import read_lesion
from shared_models.ct.scan import Mask
from shared_models.ct.sheet import read_sheet
from shared_models.errors import InputError
from shared_models.preprocess.cache import PreparedCase, RefusedCase
from shared_models.preprocess.inputs import model_inputs
from shared_models.study.file import amend, make_study
from simulations.phantoms import write_phantoms

STUDY = make_study({"recipe": "demo"})
USUAL = Measures(
    lung_share=0.2,
    pixel_mm=0.7,
    diameter_mm=12,
    mean_hu=-400,
    contrast_hu=400,
    share_in_lungs=1,
    pieces=1,
)


@pytest.fixture(scope="module")
def lesion(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    sheet = write_phantoms(folder, patients_per_site=1, public_patients=0).cases
    return read_lesion(read_sheet(sheet, STUDY.labels).cases[0])


def drawn(lesion, study=STUDY):
    inputs = model_inputs(lesion, study.preprocess, study.models)
    return io.BytesIO(draw_case(lesion, inputs, study.preprocess)), inputs


def cases(count):
    return [
        PreparedCase(
            case_id=f"c{n}",
            patient_id=f"p{n}",
            label="AIS",
            file=Path(f"/site/cohort/case-{n}.safetensors"),
            inputs=frozenset({"patches"}),
            fingerprint="",
        )
        for n in range(count)
    ]


def test_the_mask_and_lungs_are_outlined_where_they_lie(lesion):
    ct = np.array(Image.open(drawn(lesion)[0]), int)[:, : 2 * TILE_PX]
    redness = ct[..., 0] - ct[..., 2]
    scale = lesion.image.shape[1] / len(ct)
    centre = np.argwhere(lesion.mask.voxels).mean(axis=0)[1:]
    assert np.argwhere(redness > 100).mean(axis=0) * scale == pytest.approx(centre, abs=1.5)
    lung_columns = np.nonzero(redness < -100)[1] / len(ct)
    assert (lung_columns.min(), lung_columns.max()) == pytest.approx((0.12, 0.88), abs=0.05)


def test_each_extractor_has_its_tile(lesion):
    picture, inputs = drawn(lesion, amend(STUDY, {"preprocess": {"extract_slices": 1}}))
    lower = np.array(Image.open(picture).convert("L"), int)[TILE_PX:, 2 * TILE_PX :]
    wanted = np.array([Image.fromarray(e).resize((TILE_PX,) * 2) for e in inputs["extracts"][0]])
    nearest = [np.abs(wanted - tile).mean(axis=(1, 2)).argmin() for tile in np.hsplit(lower, 6)]
    assert nearest == list(range(6))


def test_a_mask_is_measured_and_a_skipped_slice_parts_it(lesion):
    voxels = np.zeros((2, *lesion.image.shape[1:]), bool)
    voxels[:, 60:70, 80:90] = True
    heart, parted = (
        read_measures(drawn(replace(lesion, mask=Mask(slices=slices, voxels=voxels)))[0])
        for slices in ((2, 3), (2, 4))
    )
    assert (heart.pieces, parted.pieces, heart.share_in_lungs) == (1, 2, 0)
    assert heart.diameter_mm == pytest.approx(2 * 17.5 / np.sqrt(np.pi))
    assert heart.mean_hu == pytest.approx(55, abs=10)


def test_a_cropped_volume_has_no_lungs_to_judge(lesion):
    study = amend(STUDY, {"models": ["ivista"], "preprocess": {"field": "crop"}})
    measures = read_measures(drawn(lesion, study)[0])
    assert (measures.lung_share, measures.share_in_lungs, measures.pieces) == (None, None, 1)


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        ({"lung_share": 0.0}, "Hardly any lung"),
        ({"share_in_lungs": 0.2}, "Only 20% of the mask"),
        ({"contrast_hu": 10}, "(+10 HU)"),
        ({"pieces": 3}, "3 pieces"),
        ({"diameter_mm": 60}, "diameter is 60.0 mm; the cohort's median is 12.0 mm"),
        ({"mean_hu": 500}, "mean density is 500 HU"),
        ({"lung_share": 0.05}, "lung area is 5%"),
        ({"pixel_mm": 0.07}, "pixel size is 0.07 mm"),
    ],
)
def test_an_outlier_comes_first_with_its_reason(odd, reason):
    measures = [replace(USUAL, pixel_mm=0.8), *[USUAL] * 10, replace(USUAL, **odd)]
    first, *rest = rank(cases(12), measures, STUDY)
    assert first.case.case_id == "c11"
    assert [reason in text for text in first.reasons] == [True]
    assert [(r.case.case_id, r.reasons) for r in rest] == [(f"c{n}", ()) for n in range(11)]


def test_faults_precede_far_values_and_further_values_nearer_ones():
    odd = [{"diameter_mm": 40}, {"diameter_mm": 90}, {"pieces": 2}]
    ranked = rank(cases(13), [USUAL] * 10 + [replace(USUAL, **one) for one in odd], STUDY)
    assert [entry.case.case_id for entry in ranked[:4]] == ["c12", "c11", "c10", "c0"]


def test_thousands_of_cases_are_paged_and_each_can_be_found(tmp_path):
    first = write_pages(tmp_path, rank(cases(2001), [USUAL] * 2001, STUDY), {"refused": 0}, STUDY)
    assert first.read_text().count('loading="lazy"') == CASES_PER_PAGE
    links = re.findall(r'href="([\w.-]+)#(.*?)">(.*?)<', (tmp_path / "all-cases.html").read_text())
    pages = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert len(links) == 2001
    for page, anchor, case_id in links:
        assert f'id="{anchor}">\n  <h2>{case_id}</h2>' in pages[page]
    (tmp_path / "mine.html").touch()
    clear_pages(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.html"]


def test_users_text_stays_text_and_nothing_is_fetched(tmp_path):
    text = '"><script>alert(1)</script>'
    case = replace(cases(1)[0], case_id=text, patient_id=text, label=text)
    refused = RefusedCase(case_id=text, error=InputError(text, text, text))
    study = amend(STUDY, {"name": text})
    write_pages(tmp_path, [refused, *rank([case], [USUAL], study)], {"refused": 1, text: 1}, study)
    for page in (tmp_path / "index.html", tmp_path / "all-cases.html"):
        assert "&lt;script&gt;" in page.read_text()
        assert not re.search("<script|http", page.read_text())
