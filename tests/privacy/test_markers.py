"""A whole deployment in threads, with every byte that a site hands to TLS kept."""

import csv
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pydicom
import pytest

import client.site
import server.link
from client.join import join
from server.start import Options, start
from shared_models.exchange.request import DeclinedError, Failure
from shared_models.study.plan import Stage
from shared_models.terminal import silent
from tests.deployment.parties import SMALL_STUDY, Deployment, lungfed
from tests.made_up import CPU

MARKER = "MARKERZQ"
MARKED_UID = "1.2.826.0.1.3680043.10.31337"
MARKED_DATE = "19170417"
TEXT_TAGS = (
    "PatientName",
    "PatientAddress",
    "InstitutionName",
    "ReferringPhysicianName",
    "AccessionNumber",
    "StudyDescription",
    "SeriesDescription",
    "Manufacturer",
    "StationName",
    "ImageComments",
)


def plant(phantoms, site, folder):
    """One site's scans, masks and sheet, with the marker wherever a name could be."""
    with phantoms.cases.open() as file:
        rows = [row for row in csv.DictReader(file) if row["site"] == site]
    for row in rows:
        number = row["patient_id"].removeprefix("phantom-")
        image, mask = folder / f"{MARKER}-{number}", folder / f"{MARKER}-{row['case_id']}.nii.gz"
        image.mkdir(parents=True, exist_ok=True)
        shutil.copy(phantoms.cases.parent / row["mask"], mask)
        for path in (phantoms.cases.parent / row["image"]).iterdir():
            scan = pydicom.dcmread(path)
            scan.update(dict.fromkeys(TEXT_TAGS, MARKER) | {"PatientID": MARKER + number})
            scan.StudyInstanceUID, scan.PatientBirthDate = MARKED_UID, MARKED_DATE
            scan.save_as(image / f"{MARKER}-{path.name}")
        ids = {name: f"{MARKER}-{row[name]}" for name in ("case_id", "patient_id")}
        row.update(ids, image=image, mask=mask, note=MARKER, exclude="")
    rows.append(rows[0] | {"case_id": MARKER, "image": MARKER, "exclude": MARKER})
    with (folder / f"{MARKER}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return folder / f"{MARKER}.csv"


@pytest.mark.slow
def test_no_marker_leaves_a_site_though_every_stage_fails(
    tmp_path, few_phantoms, monkeypatch, caplog
):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(server.link, "FIRST_RETRY_S", 0.01)
    names = ("a", "b", "c")
    parties = Deployment(tmp_path, names, SMALL_STUDY | {"kdbbn": {"rounds": 1, "epochs": 1}})
    folders = [(tmp_path / name).rename(tmp_path / f"{MARKER}-{name}") for name in names]
    for name, folder in zip(names, folders, strict=True):
        parties.approve(folder.name)
        sheet = plant(few_phantoms, f"site-{name}", tmp_path / f"{MARKER}-scans-{name}")
        lungfed("client", "prepare", sheet, "--dir", folder)

    sent, said, failed, one_at_a_time = [], [], set(), threading.Lock()
    send, answer = httpx.Client.send, client.site.Site.answer
    faults = (OSError, KeyError, MemoryError, lambda text: DeclinedError(Failure.POLICY, text))

    def keeping(self, request, **options):
        sent.append(f"{request.url} {request.headers}".encode() + request.content)
        return send(self, request, **options)

    def failing(site, parcel):
        with one_at_a_time:
            stages = {task.stage for task in parcel.request.tasks} or {parcel.request.purpose}
            if new := stages - failed:
                failed.update(new)
                raise faults[len(failed) % len(faults)](f"{site.cohort.cases[0]} in {site.folder}")
            reply = answer(site, parcel)
            if site.name == "a" and parcel.request.round == 2 and "withdrawn" not in failed:
                failed.add("withdrawn")
                (site.folder / "approval.json").rename(tmp_path / "approval.json")
            return reply

    def coordinator_says(line):
        said.append(line)
        if "a (it has not approved" in line:
            with suppress(FileNotFoundError):
                (tmp_path / "approval.json").rename(folders[0] / "approval.json")

    monkeypatch.setattr(httpx.Client, "send", keeping)
    monkeypatch.setattr(client.site.Site, "answer", failing)
    with ThreadPoolExecutor(3) as threads:
        clients = [threads.submit(join, folder, CPU, lambda line: None) for folder in folders]
        options = Options(folder=parties.server, runtime=CPU, public=few_phantoms.public)
        start(options, silent, coordinator_says)
        for one in clients:
            one.result()

    assert failed == {"check", "withdrawn", *Stage} - {Stage.PRETRAINING}
    assert not (tmp_path / "approval.json").exists()
    assert any(MARKER in path.read_text() for path in tmp_path.glob("*/errors.log"))
    files = [path for path in parties.server.rglob("*") if path.is_file()]
    files += [folder / name for folder in folders for name in ("request.json", "audit.jsonl")]
    logs = "".join([*said, caplog.text, *map(str, files[:-6])]).encode()
    assert len(sent) > 100
    for content in (*sent, logs, *(path.read_bytes() for path in files)):
        for marker in (MARKER, MARKED_UID, MARKED_DATE):
            assert marker.encode() not in content
