"""The options of `benchmarks/run.py`, and its loop over the rows."""

import json
import signal
import sys
import tempfile
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.row import Comparison, Options, UnavailableError
from benchmarks.rows import ROWS
from benchmarks.tables import tables


def benchmark(
    rows: Annotated[
        list[str] | None, typer.Argument(help=f"Without any, all of: {', '.join(ROWS)}.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each row's ratio; the tables go to stderr.")
    ] = False,
    flare_python: Annotated[
        Path, typer.Option(metavar="FILE", help="The Python that has NVIDIA FLARE.")
    ] = Path(sys.executable),
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", envvar="LUNGFED_TEST_DATA", help="The public test data."),
    ] = None,
) -> None:
    """Time LungFed beside its peers. A ratio is the peer's cost over ours."""
    names = rows or list(ROWS)
    if unknown := [name for name in names if name not in ROWS]:
        raise typer.BadParameter(f"no row is called {unknown[0]}; choose from {', '.join(ROWS)}")
    # As Ctrl-C does, so that the parties are ended and their namespaces removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="lungfed-") as work, redirect_stdout(sys.stderr):
        options = Options(
            rows=frozenset(names), work=Path(work), data=data, flare_python=flare_python.absolute()
        )
        outcomes = {name: _measure(name, options) for name in names}
    print(tables(outcomes), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        measured = {n: found for n, found in outcomes.items() if isinstance(found, Comparison)}
        print(json.dumps({name: round(found.ratio, 3) for name, found in measured.items()}))
    if any(not isinstance(found, Comparison | UnavailableError) for found in outcomes.values()):
        raise typer.Exit(1)


def _measure(name: str, options: Options) -> Comparison | Exception:
    """One row's failure doesn't cost the others their figures."""
    print(f"Measuring {name}.", flush=True)
    try:
        return ROWS[name].measure(options)
    except UnavailableError as error:
        return error
    except Exception as error:
        traceback.print_exc()
        return error
