"""Adds LungFed's commands to Flower's `flwr`, which has no hook for plug-ins.

`lungfed_flwr.pth` calls `install` as Python starts, and only if the program is named `flwr`.
A console script of that name wouldn't do: it loses to Flower's own on any reinstall.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

import shared_models  # noqa: F401  (switches off Flower's outside calls before Flower is imported)

# Each `flwr` command of ours, and the module whose Typer `app` it is.
COMMANDS = {"client": "lungfed.client_commands", "server": "lungfed.server_commands"}
FLOWER_COMMANDS = "flwr.cli.app"


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for name, ours in COMMANDS.items():
            module.app.add_typer(import_module(ours).app, name=name)
        if COMMANDS.keys() & sys.argv[1:2]:
            # Typer's tracebacks print local variables, and ours hold patients' data and keys.
            module.app.pretty_exceptions_enable = False


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == FLOWER_COMMANDS else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


def install() -> None:
    """Add the commands once Flower's are imported: while .pth files run, `sys.path` is partial."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
