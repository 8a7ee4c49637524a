"""Whole studies, as real processes over TLS on loopback."""

import hashlib
import io
import json
import os
import re
import resource
import select
import shlex
import signal
import socket
import socketserver
import sys
import threading
import zipfile
from pathlib import Path

import pytest
import tomli_w
from flwr.app import Message
from flwr.supercore.fab import Fab

from server.flower_adapter import FLEET_PATHS, SuperLink
from server.link import say_farewell
from server.port import listening
from server.roster import issued_study
from shared_models.evaluation.results import read_results
from shared_models.exchange import wire
from shared_models.exchange.request import Failure, Parcel, Request
from shared_models.trust.keys import node_key_of
from tests.deployment.parties import (
    KDBBN_ONLY,
    SMALL_STUDY,
    Deployment,
    free_port,
    lungfed,
    saved_weights,
    send,
    write_site_sheet,
)

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
SITES = {"north": "site-a", "south": "site-b", "east": "site-c"}
# Loaded into every party's interpreter, to note each use of the network.
NETWORK_LOG = """
import os, sys
def note(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto") and arguments[0].family != 1:
        found = (event, *arguments[1][:2])
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        found = ("lookup", arguments[0])
    else:
        return
    with open(os.environ["NETWORK_LOG"], "a") as log:
        print(*found, file=log)
sys.addaudithook(note)
"""


def guide(name):
    """Each block of commands in a guide, without the leading `flwr`."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / f"{name}.md").read_text(), re.S)
    commands = [[shlex.split(line) for line in block.splitlines()] for block in blocks]
    assert {words[0] for block in commands for words in block} == {"flwr"}
    return [[words[1:] for words in block] for block in commands]


@pytest.fixture
def proxy():
    """An HTTPS proxy on loopback that tunnels to loopback alone."""

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            target = self.rfile.readline().split()[1].decode()
            while self.rfile.readline().strip():
                pass
            self.server.targets.add(target)
            with socket.create_connection(("127.0.0.1", int(target.split(":")[1]))) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {self.request: far, far: self.request}
                while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.targets = True, set()
        server.handle_error = lambda request, address: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def simulate(processes, phantoms, out, *options, study=SMALL_STUDY, **start):
    (file := out.with_suffix(".toml")).write_text(tomli_w.dumps(study))
    words = ["--study", file, "--cases", phantoms.cases, "--public", phantoms.public, "--out", out]
    return processes.start(
        ROOT / "simulations/run.py", *words, *options, program=sys.executable, **start
    )


def test_the_guides_run_a_study_through_kills_to_the_weights_of_an_undisturbed_one(
    tmp_path, processes, few_phantoms, proxy
):
    (init, fetch, admit, start), status_commands = guide("coordinator")
    assert fetch[:2] == ["server", "fetch"]  # It has its own tests; phantoms are the pool here.
    ((enrol, approve, prepare, join),) = guide("hospital")
    home, port = tmp_path / "coordinator", free_port()
    home.mkdir()
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook" / "sitecustomize.py").write_text(NETWORK_LOG)
    through_proxy = {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.server_address[1]}"}

    def launch(party, words, **options):
        watched = {"PYTHONPATH": tmp_path / "hook", "NETWORK_LOG": tmp_path / f"{party}.network"}
        environment = watched | (through_proxy if party == "east" else {})
        return processes.start(*words, cwd=tmp_path / party, environment=environment, **options)

    def status():
        file = home / "study" / "status.json"
        return json.loads(file.read_text()) if file.exists() else {"round": 0}

    processes.ends(launch("coordinator", [*init[:-1], "127.0.0.1", "--port", port]))
    (home / "study" / "study.toml").write_text(tomli_w.dumps(SMALL_STUDY))
    (home / "study" / "public").symlink_to(few_phantoms.public.parent)
    for party, site in SITES.items():
        send(home / "study" / "invitation.json", tmp_path / party)
        processes.ends(launch(party, [*enrol[:-1], site]))
        send(tmp_path / party / "lungfed-site" / "request.json", home, f"{party}.json")
    processes.ends(launch("coordinator", admit))
    for party, site in SITES.items():
        send(home / "study" / "package.zip", tmp_path / party)
        (approving := launch(party, approve)).communicate(b"y\n")
        processes.ends(approving)
        write_site_sheet(few_phantoms, site, tmp_path / party / "cases.csv")
        processes.ends(launch(party, prepare))

    clients = {party: launch(party, join) for party in SITES}
    server = launch("coordinator", start)
    processes.until(lambda: status()["round"] >= 2)
    clients["south"].kill()
    assert "another `flwr server start`" in processes.ends(launch("coordinator", start), 2)
    assert "another `flwr client`" in processes.ends(launch("north", join), 2)
    plain, as_json = (processes.ends(launch("coordinator", words)) for words in status_commands)
    assert "running" in plain and "kdbbn_m1" in plain
    assert [site["awaited"] for site in json.loads(as_json)["sites"]] == [False, True, False]
    clients["south"] = launch("south", join)

    processes.until(lambda: status()["round"] >= 5)
    server.kill()
    reached = status()["round"]
    assert "small: stopped" in processes.ends(launch("coordinator", status_commands[0]))

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    said = processes.ends(launch("coordinator", start, preexec_fn=fill_the_disk), 2)
    assert "can't be written" in said and "Traceback" not in said
    said = processes.ends(launch("coordinator", start))
    assert int(re.search(r"Resuming at round (\d+)", said)[1]) >= reached
    for client in clients.values():
        assert "The study has finished" in processes.ends(client)

    processes.ends(simulate(processes, few_phantoms, tmp_path / "undisturbed"))
    (run,) = (home / "study" / "runs").iterdir()
    assert saved_weights(run) == saved_weights(tmp_path / "undisturbed")
    check_what_a_site_keeps(tmp_path / "north" / "lungfed-site", run, tmp_path / "tuned")

    def network(party):
        lines = set((tmp_path / f"{party}.network").read_text().splitlines())
        # urllib3, which Flower imports, binds ::1 to look for IPv6, and never listens.
        return lines - {"lookup 127.0.0.1", "socket.bind ::1 0"}

    assert network("coordinator") == {f"socket.bind 127.0.0.1 {port}"}
    assert network("north") == network("south") == {f"socket.connect 127.0.0.1 {port}"}
    assert network("east") == {f"socket.connect 127.0.0.1 {proxy.server_address[1]}"}
    assert proxy.targets == {f"127.0.0.1:{port}"}


def check_what_a_site_keeps(site, run, out):
    (own,) = (site / "runs").iterdir()
    assert saved_weights(own) == saved_weights(run)
    shared, log = read_results(own).models, (site / "audit.jsonl").read_bytes()
    assert 0 < shared["kdbbn"].lesions < read_results(run).models["kdbbn"].lesions
    (own / "report.html").unlink()
    lungfed("client", "report", "--dir", site)
    assert "Worst cases" in (own / "report.html").read_text()

    assert "before fine-tuning" in lungfed("client", "finetune", "--out", out, "--dir", site)
    assert read_results(out).models["kdbbn_shared"].auc == pytest.approx(shared["kdbbn"].auc)
    assert saved_weights(own) == saved_weights(run) != saved_weights(out)
    assert "fine-tuned at one site" in (out / "model" / "README.md").read_text()
    assert (site / "audit.jsonl").read_bytes() == log
    assert "already holds" in lungfed("client", "finetune", "--out", out, "--dir", site, status=2)


def prepared(tmp_path, phantoms, sites, study=KDBBN_ONLY):
    parties = Deployment(tmp_path, sites, study)
    for name in sites:
        parties.approve(name)
        prepare(parties, phantoms, name)
    return parties


def prepare(parties, phantoms, name):
    sheet = write_site_sheet(phantoms, SITES[name], parties.root / f"{name}.csv")
    parties.hospital(name, "prepare", sheet)


def test_a_site_is_swapped_and_the_certificate_renewed_without_a_restart(
    tmp_path, processes, few_phantoms
):
    study = KDBBN_ONLY | {"kdbbn": {"rounds": 30, "epochs": 1}}
    parties = prepared(tmp_path, few_phantoms, ("north", "south"), study)
    server = processes.start("server", "start", "--dir", parties.server)
    north = processes.start("client", "--dir", tmp_path / "north")
    processes.until(lambda: "south (not connected)" in server.said())
    assert "flwr server revoke NAME" in server.said()
    south = processes.start("client", "--dir", tmp_path / "south")
    processes.until(lambda: parties.status()["round"] >= 3)
    south.send_signal(signal.SIGINT)
    assert "Traceback" not in processes.ends(south, 130)
    before = parties.status()["validation_loss"]["kdbbn"]

    parties.coordinator("renew")
    parties.coordinator("revoke", "south")
    processes.until(lambda: "north (it has not approved" in server.said())
    assert "not admitted" in processes.ends(
        processes.start("client", "--dir", tmp_path / "south"), 2
    )
    parties.coordinator("admit", parties.enrol("east"))
    parties.approve("north", "east")
    prepare(parties, few_phantoms, "east")
    east = processes.start("client", "--dir", tmp_path / "east")
    for process in (server, north, east):
        processes.ends(process)

    metrics = json.loads((Path(parties.status()["run_folder"]) / "metrics.json").read_text())
    sites = [period["sites"] for period in metrics["participation"]]
    assert sites == [["north", "south"], ["east", "north"]]
    losses = [validation["loss"] for validation in metrics["learning"]["kdbbn"]["history"]]
    assert len(losses) == 31
    assert len(set(before) - set(losses)) <= 1  # The best round was measured again.


def test_a_failed_run_ends_every_party_with_an_error(tmp_path, processes, few_phantoms):
    study = KDBBN_ONLY | {"classes": ["AAH", "AIS", "MIA", "IAC", "unseen"]}
    parties = prepared(tmp_path, few_phantoms, ("north",), study)
    server = processes.start("server", "start", "--dir", parties.server)
    assert "has failed" in processes.ends(processes.start("client", "--dir", tmp_path / "north"), 2)
    assert "no unseen lesion" in processes.ends(server, 2)
    assert parties.status()["state"] == "failed"


def test_a_bundle_with_altered_code_does_not_run_at_a_site(
    tmp_path, processes, few_phantoms, monkeypatch
):
    """The coordinator serves all of Flower's Fleet API, for a run whose app leaves a mark."""
    parties = prepared(tmp_path, few_phantoms, ("north",))
    study, mark, bundle = issued_study(parties.server), tmp_path / "mark", io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        components = {"clientapp": "client.app:app", "serverapp": "client.app:app"}
        project = {"name": "lungfed", "version": "0.1.0"}
        config = {"project": project, "tool": {"flwr": {"app": {"components": components}}}}
        archive.writestr("pyproject.toml", tomli_w.dumps(config))
        archive.writestr("client/app.py", f"open({str(mark)!r}, 'w')")
    grid, paths = SuperLink([node_key_of(member) for member in study.roster]), set()
    fab = Fab(hashlib.sha256(bundle.getvalue()).hexdigest(), bundle.getvalue(), {})
    grid._state.run_ids[grid.run.run_id].run.fab_hash = grid._state.store_fab(fab)
    grid.identify()

    async def noting(scope, receive, send):
        paths.add(scope["path"])
        await grid.app(scope, receive, send)

    def answer(content, message_type="train"):
        content["reply"] = wire.ConfigRecord({"bytes": 100})
        message = Message(content, *grid.get_node_ids(), message_type)
        (reply,) = grid.send_and_receive([message], timeout=120)
        return reply.error.code if reply.has_error() else "answered"

    check = Parcel(Request(purpose="check", study=study.digest, run=study.run_id, fold=0, round=0))
    with listening(noting, "127.0.0.1", parties.port, parties.server / "keys/server.pem"):
        client = processes.start("client", "--dir", tmp_path / "north")
        assert answer(wire.parcel_content(check)) == "answered"
        assert answer(wire.buffer_content(fab.content), "train.install") == Failure.BAD_REQUEST
        assert answer(wire.buffer_content(fab.content)) == Failure.INTERNAL
        monkeypatch.setattr(wire, "VERSION", "0.0.1")
        assert answer(wire.parcel_content(check)) == Failure.OTHER_VERSION
        say_farewell(grid, finished=True)
        processes.ends(client)
    assert paths <= FLEET_PATHS.keys()
    assert not mark.exists()


def test_both_engines_give_the_same_weights_though_ctrl_c_stops_one(
    tmp_path, processes, few_phantoms
):
    options = ("--sites", 2, "--compare")
    processes.ends(simulate(processes, few_phantoms, tmp_path / "local", *options))
    rehearsal = (processes, few_phantoms, tmp_path / "flower", *options, "--engine", "flower")
    first = simulate(*rehearsal, start_new_session=True)
    processes.until((tmp_path / "flower" / "checkpoint" / "state.json").exists)
    os.killpg(first.pid, signal.SIGINT)
    processes.ends(first, 130)
    with pytest.raises(ProcessLookupError):
        processes.until(lambda: os.killpg(first.pid, 0))

    assert "Synthetic data" in processes.ends(simulate(*rehearsal))
    assert saved_weights(tmp_path / "flower") == saved_weights(tmp_path / "local")
    ours, theirs = (read_results(tmp_path / engine).models for engine in ("flower", "local"))
    assert {"kdbbn_alone", "ivista_pooled"} < ours.keys()
    assert ours == theirs
