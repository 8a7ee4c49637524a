"""Time LungFed beside its peers on the same work: `python benchmarks/run.py --help`."""

import sys
from pathlib import Path

import typer

if __name__ == "__main__":
    # The benchmarks are not installed with the package.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from benchmarks.command import benchmark

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(benchmark)
    app()
