"""The pages in a real browser, with names that would run as code if they weren't kept as text."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import lungfed
from tests.explain.untrained import phantom_rows, read_rows, untrained_model, write_rows

CHROMIUM = shutil.which("chromium")
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
NAME = "</title><script>window.ran=1</script>"
CLASSES = ['"><img src=lost.png onerror="window.ran=1">', "{{ 7 * 7 }} &amp; <b>"]
IDS = ["=1+1/../../<svg onload=window.ran=1>#?%41", "肺 \\ '", "肺 / '"]


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
def test_names_stay_text_nothing_is_fetched_and_pictures_show(tmp_path):
    untrained_model(name=NAME, classes=CLASSES).save(tmp_path / "model")
    rows = [
        row | {"case_id": name, "patient_id": name, "label": CLASSES[at % 2]}
        for at, (row, name) in enumerate(zip(phantom_rows(tmp_path / "ct"), IDS, strict=True))
    ]
    sheet, out = write_rows(tmp_path / "sheet.csv", rows), tmp_path / "out"
    assert not lungfed.load(tmp_path / "model").predict(sheet, out=out).problems
    assert [row["case_id"] for row in read_rows(out / "predictions.csv")] == [
        f"'{IDS[0]}",
        *IDS[1:],
    ]

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()
        requests = []
        page.on("request", lambda r: r.is_navigation_request() or requests.append(r.url))

        def check(names, least_images):
            page.wait_for_load_state()
            text = page.inner_text("body")
            assert [name for name in (NAME, *CLASSES, *names) if name not in text] == []
            assert "Not a medical device" in text
            assert page.evaluate("window.ran") is None
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert len(widths) >= least_images
            assert all(widths)

        def follow(name):
            with page.expect_navigation():
                page.get_by_role("link", name=name, exact=True).click()

        page.goto((out / "index.html").as_uri())
        check(IDS, 0)
        for name in IDS:
            follow(name)
            assert page.inner_text("h1") == name
            check([], 3)
            follow("All cases")
        follow("report.html")
        check([], 2)
    assert [url for url in requests if not url.startswith("data:")] == []
