"""The `lungfed` command. Commands import what they need when they run, so that help is quick."""

import typer

from lungfed import client_commands, server_commands
from lungfed.inspect import inspect
from lungfed.predict import predict
from simulations.command import simulate

app = typer.Typer(
    help="Train lung-adenocarcinoma classifiers across hospitals, and use them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (simulate, predict, inspect):
    app.command()(command)
app.add_typer(client_commands.app, name="client")
app.add_typer(server_commands.app, name="server")


def main() -> None:
    """Run the command line."""
    app()
