import hashlib
import json
import stat
import zipfile

import pytest
import tomli_w

from client.approval import approved_study
from server.roster import issued_study
from shared_models.errors import LungFedError
from tests.deployment.parties import KDBBN_ONLY, Deployment, lungfed


@pytest.fixture
def parties(tmp_path):
    return Deployment(tmp_path)


def test_private_keys_are_their_owners_alone_and_in_no_file_that_travels(parties):
    keys = list(parties.root.glob("*/keys/*"))
    assert len(keys) == 6
    assert {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o600}
    with zipfile.ZipFile(parties.package) as package:
        travelling = [package.read(name) for name in package.namelist()]
    travelling += [path.read_bytes() for path in parties.root.glob("*/[ir]*.json")]
    for key in keys:
        secret = key.read_bytes().splitlines()[1]
        assert not any(secret in content or b"PRIVATE" in content for content in travelling)


def test_both_sides_show_the_same_fingerprints(parties):
    shown = parties.hospital("north", "enrol", parties.server / "invitation.json").splitlines()
    coordinator, north = (line.split("  ")[1] for line in shown[:2])
    assert f"{north}  north" in parties.coordinator("admit")
    assert coordinator in parties.coordinator("status")
    asked = parties.hospital("south", "approve", parties.package, "--min-sites", 2, answer="y\n")
    assert f"{north}  north" in asked
    assert f"{coordinator}  the coordinator" in asked
    assert "kdbbn 8" in asked


def test_saying_no_approves_nothing(parties):
    words = ("approve", parties.package, "--min-sites", 2)
    assert "Not approved" in parties.hospital("north", *words, answer="n\n", status=2)
    assert "min_sites = 3" in (parties.root / "north" / "policy.toml").read_text()
    assert "no study has been approved" in parties.hospital("north", status=2)


def test_a_client_names_the_step_that_is_missing(parties):
    assert "flwr client enrol" in parties.hospital("nobody", status=2)
    parties.approve("north")
    assert "flwr client prepare" in parties.hospital("north", status=2)


def test_a_study_edited_after_approval_is_not_served(parties):
    parties.approve("north")
    file = parties.root / "north" / "study.toml"
    file.write_text(file.read_text().replace("rounds = 8", "rounds = 9"))
    with pytest.raises(LungFedError, match="not the study that was approved"):
        approved_study(file.parent)


def test_a_changed_foreign_or_broken_package_is_refused(parties, tmp_path):
    changed = tmp_path / "changed.zip"
    with zipfile.ZipFile(parties.package) as old, zipfile.ZipFile(changed, "w") as new:
        new.writestr("signature", old.read("signature"))
        new.writestr("study.toml", old.read("study.toml").replace(b"rounds = 8", b"rounds = 9"))
    for package, cause in [
        (changed, "it was changed"),
        (Deployment(tmp_path / "other").package, "not from the coordinator"),
        (parties.server / "invitation.json", "not a study package"),
    ]:
        assert cause in parties.hospital("north", "approve", package, "--yes", status=2)


def test_a_site_that_is_not_on_the_roster_cannot_approve(parties):
    parties.enrol("east")
    assert "not admitted" in parties.hospital("east", "approve", parties.package, status=2)


def test_a_wrong_request_changes_nothing(parties, tmp_path):
    before, good = parties.package.read_bytes(), parties.enrol("east")
    parties.hospital("twin", "enrol", parties.server / "invitation.json", "--name", "NORTH")
    keyless = json.loads(good.read_text())
    keyless["site"]["node_key"] = "AAAA"
    (tmp_path / "keyless.json").write_text(json.dumps(keyless))
    for request, cause in [
        (Deployment(tmp_path / "other").root / "north" / "request.json", "another coordinator"),
        (tmp_path / "twin" / "request.json", "already called"),
        (tmp_path / "keyless.json", "not a site's request"),
        (parties.server / "invitation.json", "not a site's request"),
        (parties.package, "can't be read"),
    ]:
        assert cause in parties.coordinator("admit", good, request, status=2)
    assert parties.package.read_bytes() == before


def test_an_amendment_changes_the_digest_but_not_the_protocol(parties):
    studies = [issued_study(parties.server)]
    parties.coordinator("admit", parties.root / "north" / "request.json")
    assert issued_study(parties.server) == studies[0]
    for words in (["admit", parties.enrol("east")], ["revoke", "East"], ["amend"]):
        parties.coordinator(*words)
        studies.append(issued_study(parties.server))
    assert [len(study.roster) for study in studies] == [2, 3, 2, 2]
    assert len({study.digest for study in studies}) == 4
    assert len({study.protocol_digest for study in studies}) == 1
    assert "Name one of north, south" in parties.coordinator("revoke", "west", status=2)


def test_a_study_edited_after_it_was_issued_does_not_start(parties):
    (parties.server / "study.toml").write_text(tomli_w.dumps(KDBBN_ONLY | {"seed": 1}))
    assert "has changed since the package" in parties.coordinator("start", status=2)


def test_the_package_carries_the_unet_whose_digest_the_study_names(parties, tmp_path):
    (weights := tmp_path / "r231.pth").write_bytes(b"weights")
    unet = {"lungs": "unet", "unet_sha256": hashlib.sha256(b"weights").hexdigest()}
    (parties.server / "study.toml").write_text(tomli_w.dumps(KDBBN_ONLY | {"preprocess": unet}))
    assert "--unet FILE" in parties.coordinator("admit", status=2)
    parties.coordinator("admit", "--unet", weights)
    parties.approve("north")
    assert (tmp_path / "north" / "unet.pth").read_bytes() == b"weights"


def test_init_and_enrol_never_replace_keys(parties, tmp_path):
    keys = {key: key.read_bytes() for key in tmp_path.glob("*/keys/*")}
    other = Deployment(tmp_path / "other")
    lungfed("server", "init", parties.server, "--host", "localhost", status=2)
    parties.hospital("north", "enrol", other.server / "invitation.json", status=2)
    parties.enrol("north")
    assert {key: key.read_bytes() for key in keys} == keys


@pytest.mark.parametrize(
    "host", ["https://fl.example.org", "fl.example.org:443", "a b", "a/b", "ab:1"]
)
def test_a_host_that_is_no_host_is_refused(tmp_path, host):
    assert "bare DNS name" in lungfed("server", "init", tmp_path / "s", "--host", host, status=2)
    assert not (tmp_path / "s").exists()


def test_a_name_cannot_steer_a_terminal(parties):
    invitation = parties.server / "invitation.json"
    assert "printable" in parties.hospital("x", "enrol", invitation, "--name", "a\x1b[2J", status=2)
