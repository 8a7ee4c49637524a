"""The two apps that stock Flower ships to its parties. They call what a `flower.App` names."""

import json
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

server = ServerApp()
client = ClientApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    """Federated averaging over all the sites."""
    app = _app(context)
    strategy = FedAvg(
        fraction_evaluate=float(bool(app["evaluate"])),
        min_train_nodes=app["sites"],
        min_available_nodes=app["sites"],
    )
    with _reporting(context):
        on_round = _function(context, "on_round") if app["on_round"] else None
        strategy.start(grid, _function(context, "model")(), app["rounds"], evaluate_fn=on_round)
    Path(app["finished"]).touch()


@client.train()
def train(message: Message, context: Context) -> Message:
    """A site's round."""
    return _answer("train", message, context)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    """A site's validation."""
    return _answer("evaluate", message, context)


def _answer(role: str, message: Message, context: Context) -> Message:
    with _reporting(context):
        reply: Message = _function(context, role)(message, context)
    return reply


@contextmanager
def _reporting(context: Context) -> Iterator[None]:
    """Flower's programs outlive a failed app, and FedAvg goes on without a failed site."""
    try:
        yield
    except Exception:
        Path(_app(context)["failure"]).write_text(traceback.format_exc())
        raise


def _app(context: Context) -> Any:
    return json.loads(str(context.run_config["app"]))


def _function(context: Context, role: str) -> Callable[..., Any]:
    app = _app(context)
    return partial(resolve_name(app[role]), settings=app["settings"])
