import datetime
from pathlib import Path

import openpyxl
import pytest

from shared_models.ct.case import Case
from shared_models.ct.sheet import read_sheet
from shared_models.errors import InputError

LABELS = {"AIS": "AIS", "MIA": "MIA", "IAC": "IAC", "IPA": "IAC"}
HEADER = "patient_id,image,label"
PLAIN = f"{HEADER},mask,roi\n007,scans/a,AIS,scans/a.nii,2\nP8,scans/b,IAC,,\n"


@pytest.fixture
def folder(tmp_path):
    for name in "abcd":
        (tmp_path / "cohort" / "scans" / name).mkdir(parents=True)
    (tmp_path / "cohort" / "scans" / "a.nii").touch()
    return tmp_path / "cohort"


@pytest.fixture
def csv(folder):
    def read(text, **options):
        (folder / "cases.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_sheet(folder / "cases.csv", LABELS, **options)

    return read


@pytest.fixture
def xlsx(folder):
    def read(*worksheets, formats=()):
        book = openpyxl.Workbook()
        for rows in worksheets:
            sheet = book.create_sheet()
            for row in rows:
                sheet.append(row)
        for cell, number_format in formats:
            sheet[cell].number_format = number_format
        book.save(folder / "cases.xlsx")
        return read_sheet(folder / "cases.xlsx", LABELS)

    return read


def causes(sheet):
    return {row.case_id: row.error.cause for row in sheet.refused}


def test_a_plain_sheet_by_a_relative_path(csv, folder, monkeypatch):
    csv(PLAIN)
    monkeypatch.chdir(folder.parent)
    a, b, mask = (folder / "scans" / name for name in ("a", "b", "a.nii"))
    assert read_sheet(Path("cohort/cases.csv"), LABELS).cases == (
        Case(case_id="007", patient_id="007", image=a, label="AIS", mask=mask, roi="2"),
        Case(case_id="P8", patient_id="P8", image=b, label="IAC"),
    )


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        "sep=;\n" + PLAIN.replace(",", ";"),
        "\N{BYTE ORDER MARK}" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        "Cohort; patients, images, and labels\n\n" + PLAIN,
        PLAIN.replace("\n", "\n\n,,,,\n \n"),
        PLAIN.replace(HEADER, " Patient ID , IMAGE,Label\N{NO-BREAK SPACE}"),
        PLAIN.replace("AIS", " ais\N{ZERO WIDTH SPACE}").replace("IAC", "Ipa "),
        PLAIN.replace(",", ", ").replace("AIS", '"AIS"'),
        PLAIN.replace("/", "\\"),
        PLAIN.replace("scans/", ".\\SCANS\\"),
        PLAIN.replace("scans/", "D:\\Research\\Cohort\\scans\\"),
        PLAIN.replace("scans/b", '"""scans\\b"""'),
        PLAIN.replace(",2\n", ",2.0\n").replace(",,\n", "\n"),
        PLAIN.replace("roi\n", "roi,notes\n").replace(",2\n", ',2,"one, two\nthree"\n'),
        PLAIN.replace("P8", f"{HEADER},mask,roi\nP8"),
    ],
)
def test_csv_as_people_save_it(csv, text):
    assert csv(text) == csv(PLAIN)


def test_xlsx_as_people_save_it(csv, xlsx):
    rows = [
        ["Cohort"],
        [],
        [None, "Patient_ID ", "Image", "LABEL", "mask", "ROI", "Seen"],
        [None, 7, "scans\\a", "ais", "scans\\a.nii", 2.0, datetime.date(2020, 1, 2)],
        [],
        [None, "P8", "scans/b", " IAC"],
    ]
    assert xlsx([["Read me"]], rows, formats=[("B4", "000")]) == csv(PLAIN)


def test_what_a_spreadsheet_altered_is_refused(xlsx):
    date = datetime.datetime(2027, 3, 5)
    rows = [["p", "scans/a", "AIS", date], [date, "scans/b", "AIS"], [1.2e17, "scans/c", "AIS"]]
    dated, *ids = causes(xlsx([[*HEADER.split(","), "slices"], *rows])).values()
    assert "turns 3-5 into a date" in dated
    assert ["spreadsheet has altered" in cause for cause in ids] == [True, True]


def test_cases_on_two_worksheets_are_refused(xlsx):
    with pytest.raises(InputError, match="several of its worksheets"):
        xlsx(*([HEADER.split(","), [name, f"scans/{name}", "AIS"]] for name in "ab"))


def test_every_problem_is_reported_in_one_pass(csv):
    rows = "a,scans/x,AAH\n\n,scans/a,AIS\nc,,\nd,scans/b,MIA\ne,scans/c,AIS,or MIA\nf,C:\\b,AIS"
    sheet = csv(f"{HEADER}\n{rows}")
    assert [case.case_id for case in sheet.cases] == ["d"]
    assert causes(sheet) == {
        "a": "the label 'AAH' is unknown; the image 'scans/x' is not found",
        "row 4": "`patient_id` is empty",
        "c": "`label` is empty; `image` is empty",
        "e": "it has more cells than the header",
        "f": "the image 'C:\\b' is not found",
    }
    assert "AIS, MIA, IAC, IPA" in sheet.refused[0].error.fix
    assert sheet.refused[1].error.source.endswith("cases.csv, row 4")


@pytest.mark.parametrize("image", ["a" * 5000, "a\0b", "scans/a.nii/b"])
def test_impossible_paths_refuse_only_their_row(csv, image):
    assert list(causes(csv(f"{HEADER}\np,{image},AIS\nq,scans/b,AIS"))) == ["p"]


def test_excluded_rows_need_no_label_or_files(csv):
    rows = "a,gone,?,motion,3-May\nb,,,withdrew,\nc,scans/a,AIS,No,\nd,scans/a,AIS,a copy,"
    sheet = csv(f"{HEADER},exclude,slices\n{rows}")
    assert [case.exclude for case in sheet.cases] == ["motion", "withdrew", None, "a copy"]


def test_labels_may_be_left_out_but_not_misspelt(csv):
    assert csv("patient_id,image\np,scans/a", need_labels=False).cases[0].label is None
    sheet = csv(f"{HEADER}\np,scans/a,\nq,scans/b,mia\nr,scans/c,MAI", need_labels=False)
    assert ([case.label for case in sheet.cases], list(causes(sheet))) == ([None, "MIA"], ["r"])


def test_case_ids_do_not_depend_on_other_patients(csv):
    ours = ["p,scans/a,AIS", "p,scans/b,AIS"]
    for rows in (ours, ["q,scans/c,AIS", ours[0], "p-2,scans/d,AIS", ours[1]]):
        cases = csv("\n".join([HEADER, *rows])).cases
        assert {c.case_id: c.image.name for c in cases if c.patient_id == "p"} == {
            "p": "a",
            "p#2": "b",
        }


def test_a_site_keeps_its_first_spelling(csv):
    cases = csv(f"{HEADER},site\np,scans/a,AIS,North\nq,scans/b,AIS,NORTH\nr,scans/c,AIS,").cases
    assert [case.site for case in cases] == ["North", "North", None]


def test_a_case_id_given_twice_is_refused(csv):
    sheet = csv(f"case_id,{HEADER}\nx,p,scans/a,AIS\nx,q,scans/b,AIS")
    assert causes(sheet) == {"x (row 3)": "row 2 has the case id 'x' too"}


def test_a_lesion_listed_twice_is_refused(csv):
    rows = "p,scans/a,AIS,3-5\np,scans/a,AIS,9\np,./scans/a/,MIA,3 to 5\nq,scans/a,AIS,9"
    assert causes(csv(f"{HEADER},slices\n{rows}")) == {
        "p#3": "row 2 lists the same scan and lesion",
        "q": "row 3 lists the same scan and lesion",
    }


@pytest.mark.parametrize(("one", "other"), [("007", "7"), ("ab1", "AB1"), ("P 1", "P01")])
def test_ids_that_may_be_one_patient_are_both_refused(csv, one, other):
    sheet = csv(f"{HEADER}\n{one},scans/a,AIS\n{other},scans/b,AIS\n70,scans/c,AIS")
    assert [case.patient_id for case in sheet.cases] == ["70"]
    assert ["leading zeros" in cause for cause in causes(sheet).values()] == [True, True]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no column"),
        ("patient_id;image;diagnosis\np;a;AIS", "no column `label`"),
        (HEADER, "no rows"),
        (f"{HEADER},Label\np,a,AIS,MIA", "two columns named `label`"),
        (f'{HEADER},notes\np,scans/a,AIS,"odd\nq,scans/b,AIS,\n', "quotation mark on line 2"),
        (PLAIN.replace("P8", "Zoë").encode("cp1252"), "not UTF-8"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old .xls"),
        (b"PK\x03\x04", "damaged"),
    ],
)
def test_faults_of_the_whole_sheet(csv, content, cause):
    with pytest.raises(InputError, match=cause):
        csv(content)
