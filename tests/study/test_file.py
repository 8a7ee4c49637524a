import tomllib
from pathlib import Path

import pytest

from shared_models.errors import LungFedError
from shared_models.study.file import amend, make_study, read_study, study_text

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "simulations" / "studies").glob("*.toml"))


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        (
            {"ivista": {"swin": {"round": 3}}},
            "ivista.swin.round: unknown key; did you mean rounds?",
        ),
        ({"colour": "red"}, "colour: unknown key"),
        ({"kdbbn": {"alpha": 2}}, "kdbbn.alpha: Input should be less than or equal to 1, not 2"),
        ({"kdbbn": {"learning_rate": float("nan")}}, "kdbbn.learning_rate:"),
        ({"kdbbn": {"rounds": True}}, "kdbbn.rounds:"),
        ({"recipe": "best"}, "recipe: Input should be 'paper', 'default' or 'demo'"),
        ({"ivista": 3}, "ivista:"),
        ({"classes": ["a", "A "]}, "classes: 'a' is there twice"),
        ({"aliases": {"x": "y"}}, "aliases.x: 'y' is not a class"),
        ({"ivista": {"groups": {"a": ["AAH"], "b": ["IAC"]}}}, "ivista.groups:"),
        ({"kdbbn": {"gamma": [0.5, 0.5]}}, "kdbbn.gamma:"),
        ({"kdbbn": {"beta": [0] * 6}}, "kdbbn.beta:"),
        ({"kdbbn": {"rebalance": "local-dir:/etc"}}, "kdbbn.rebalance:"),
        ({"format": 2}, "format:"),
    ],
)
def test_errors_name_the_key(stated, message):
    with pytest.raises(LungFedError) as refusal:
        make_study(stated)
    assert message in str(refusal.value)


def test_every_bad_key_is_named_at_once():
    with pytest.raises(LungFedError, match=r"(?s)seed:.*split\.folds:"):
        make_study({"seed": -1, "split": {"folds": 1}})


def test_the_file_overrides_its_recipe_key_by_key():
    swin = make_study({"recipe": "paper", "ivista": {"swin": {"rounds": 3}}}).ivista.swin
    assert (swin.rounds, swin.learning_rate, swin.batch_size) == (3, 1e-5, 1)


def test_groups_are_the_papers_or_one_a_class():
    assert make_study({}).groups("ivista") == {"G1": ("AAH", "AIS", "MIA"), "G2": ("IAC",)}
    assert list(make_study({}).groups("kdbbn")) == ["AIS", "MIA", "IAC"]
    assert make_study({}).labels["IPA"] == "IAC"
    assert make_study({"classes": ["x", "y"]}).groups("kdbbn") == {"x": ("x",), "y": ("y",)}


@pytest.mark.parametrize("recipe", ["paper", "default", "demo"])
def test_a_written_study_reads_back_the_same(recipe):
    study = make_study({"recipe": recipe, "roster": [{"name": "Zürich"}]})
    assert make_study(tomllib.loads(study_text(study))).digest == study.digest


@pytest.mark.parametrize(
    ("change", "moved"),
    [
        ({"preprocess": {"patch_size": 96}}, [True, True, True]),
        ({"kdbbn": {"rounds": 1}}, [False, True, True]),
        ({"roster": [{"name": "a"}]}, [False, False, True]),
    ],
)
def test_each_digest_covers_its_own_part(change, moved):
    before = make_study({})
    after = amend(before, change)
    names = ("preprocessing_digest", "protocol_digest", "digest")
    assert [getattr(before, name) != getattr(after, name) for name in names] == moved


def test_a_file_from_notepad_is_the_same_study(tmp_path):
    (path := tmp_path / "study.toml").write_bytes(b'\xef\xbb\xbfname = "x"\r\nseed = 3\r\n')
    assert read_study(path) == make_study({"name": "x", "seed": 3})


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"seed = ", "not TOML"), (b"name = '\xe9'", "UTF-8"), (b"#" * 2**21, "over 1 MB")],
    ids=["syntax", "encoding", "size"],
)
def test_a_file_that_is_no_study_is_refused(tmp_path, content, message):
    (path := tmp_path / "study.toml").write_bytes(content)
    with pytest.raises(LungFedError, match=message):
        read_study(path)


def test_the_example_studies_are_valid():
    assert {read_study(path).models for path in EXAMPLES} == {("ivista",), ("kdbbn",)}


@pytest.mark.parametrize("change", [{"trainable": "all"}, {"pretrained": False}])
def test_training_whole_networks_brings_rates_that_suit_them(change):
    default, whole = make_study({}), make_study({"kdbbn": change | {"epochs": 7}})
    assert (whole.kdbbn.trainable, whole.kdbbn.optimiser, whole.kdbbn.epochs) == ("all", "adamw", 7)
    assert whole.ivista == default.ivista
    swin = make_study({"ivista": {"swin": change}}).ivista.swin
    assert swin.trainable == "all"
    assert swin.learning_rate < default.ivista.swin.learning_rate
