"""Reading and writing the study file."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from shared_models.errors import InputError, LungFedError
from shared_models.study.schema import Study

MAX_FILE_BYTES = 1 << 20


def read_study(path: Path) -> Study:
    """Read a study file, filling in from its recipe whatever it leaves out."""
    return make_study(read_stated(path), source=path)


def read_stated(path: Path) -> dict[str, Any]:
    """The keys that a study file itself holds."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(path, "it is over 1 MB, the limit for a study", "Check the path")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(path, f"it can't be read ({error.strerror})", "Check the path") from error
    except ValueError as error:
        raise InputError(
            path, f"it is not TOML in UTF-8 ({error})", "Mend that place and save it as UTF-8"
        ) from error


def make_study(stated: Mapping[str, Any], *, source: object = "study") -> Study:
    """A study from the keys that a file would hold; every problem is named by its key."""
    base = Study().model_dump(mode="json")
    recipes = [name for name in ("paper", "demo") if stated.get("recipe") == name]
    if _stated(stated, "privacy").get("epsilon"):
        recipes.append("private")
    elif not recipes:
        tables = {
            "swin": _stated(_stated(stated, "ivista"), "swin"),
            "kdbbn": _stated(stated, "kdbbn"),
        }
        recipes = [f"{name}_whole" for name, table in tables.items() if _trains_whole(table)]
    for recipe in recipes:
        text = (files(__package__) / "recipes" / f"{recipe}.toml").read_text(encoding="utf-8")
        base = _overlay(base, tomllib.loads(text))
    try:
        return Study.model_validate(_overlay(base, stated))
    except ValidationError as error:
        raise key_errors(source, error, base) from error


def _stated(table: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    inner = table.get(name)
    return inner if isinstance(inner, Mapping) else {}


def _trains_whole(table: Mapping[str, Any]) -> bool:
    """A last layer alone would learn nothing from a backbone without published weights."""
    return bool(table.get("trainable", "all" if table.get("pretrained") is False else "") == "all")


def key_errors(source: object, error: ValidationError, known: Mapping[str, Any]) -> LungFedError:
    """A line for each bad key of a TOML file, whose keys should be among `known`."""
    problems = "\n".join(_describe(problem, known) for problem in error.errors())
    return LungFedError(f"{source}: mend these keys:\n{problems}")


def amend(study: Study, changes: Mapping[str, Any]) -> Study:
    """`study` with some keys changed, checked again."""
    return make_study(_overlay(study.model_dump(mode="json"), changes))


def with_keys(stated: Mapping[str, Any], keys: Iterable[str]) -> Mapping[str, Any]:
    """`stated` with each `KEY=VALUE`, which is a line of TOML but that a word needs no quotes."""
    for line in keys:
        quoted = re.sub(r"=\s*(?!(?:true|false)\s*$)([^\W\d][\w. -]*)$", r'="\1"', line)
        try:
            stated = _overlay(stated, tomllib.loads(quoted))
        except tomllib.TOMLDecodeError as error:
            fix = "Write it as in the study file, such as kdbbn.alpha=1 or kdbbn.beta=[1,0,0,0,0,0]"
            raise InputError(
                f"--set {line}", f"it is not a key and a value ({error})", fix
            ) from error
    return stated


def study_text(study: Study) -> str:
    """The study with every key spelled out, so that it means the same when recipes change."""
    return tomli_w.dumps(study.model_dump(mode="json"))


def _overlay(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _overlay(base[key], value) if nested else value
    return merged


def _describe(problem: ErrorDetails, known: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        for table in problem["loc"][:-1]:
            inner = known.get(str(table))
            known = inner if isinstance(inner, Mapping) else {}
        close = difflib.get_close_matches(str(problem["loc"][-1]), known, n=1)
        return f"{key}: unknown key; " + (f"did you mean {close[0]}?" if close else "remove it")
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "value_error":
        return f"{key}: {message}" if key else message
    return f"{key}: {message}, not {problem['input']!r}"
