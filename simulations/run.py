"""Run a federated study on this machine: `python simulations/run.py --help`."""

import typer

from simulations.command import simulate

if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(simulate)
    app()
