"""What installing LungFed brings with it."""

import re
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: lines for name, lines in PROJECT["optional-dependencies"].items() if name != "test"}
RUNTIME = [*PROJECT["dependencies"], *(line for lines in EXTRAS.values() for line in lines)]
HEADING_CHARACTERS = 200


def brought_by(lines):
    """The names of these requirements, and of all that they require in turn."""
    seen, pending = set(), [(line, "") for line in lines]
    while pending:
        line, wanted_for = pending.pop()
        needed = Requirement(line)
        if needed.marker is None or needed.marker.evaluate({"extra": wanted_for}):
            name = canonicalize_name(needed.name)
            for extra in {"", *needed.extras}:
                if (name, extra) not in seen:
                    seen.add((name, extra))
                    pending += [(line, extra) for line in distribution(name).requires or ()]
    return {name for name, _ in seen}


def licence_of(name):
    """What a package declares, or else how its licence files begin.

    Further down, SciPy's and others' texts quote the licences of compilers' runtime libraries.
    """
    package = distribution(name)
    metadata = package.metadata
    texts = [
        *metadata.get_all("License-Expression", []),
        *metadata.get_all("License", []),
        *(line for line in metadata.get_all("Classifier", []) if line.startswith("License")),
    ] or [file.read_text() for file in package.files if re.match("LICEN|COPYING", file.name)]
    return "\n".join(text.strip()[:HEADING_CHARACTERS] for text in texts)


def gnu_family(licence):
    if re.search(r"(?<!L)GPL|GNU\s+(Affero\s+)?General\s+Public", licence, re.I):
        return "GPL"
    return "LGPL" if re.search(r"LGPL|(Lesser|Library)\s+General\s+Public", licence, re.I) else None


@pytest.mark.parametrize(
    ("licence", "family"),
    [
        ("GPL-3.0-or-later", "GPL"),
        ("MIT AND AGPL-3.0-only", "GPL"),
        ("GNU GENERAL PUBLIC LICENSE\nVersion 3", "GPL"),
        ("License :: OSI Approved :: GNU Lesser General Public License v3 (LGPLv3)", "LGPL"),
    ],
)
def test_the_gnu_licences_are_told_apart(licence, family):
    assert gnu_family(licence) == family


def test_no_dependency_is_gpl_and_only_the_lungmask_extra_brings_lgpl():
    families = {name: gnu_family(licence_of(name)) for name in brought_by(RUNTIME)}
    gnu = {name: family for name, family in families.items() if family}
    assert gnu == {"fastremap": "LGPL", "fill-voids": "LGPL"}
    others = [line for line in RUNTIME if line not in EXTRAS["lungmask"]]
    assert brought_by(others).isdisjoint(gnu)


def test_the_constraints_pin_each_dependency_within_its_range():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if line[0] != "#"]
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    pins = {canonicalize_name(line.split("==")[0]): line.split("==")[1] for line in lines}
    for needed in map(Requirement, RUNTIME):
        assert pins[canonicalize_name(needed.name)] in needed.specifier
