"""The `pca-gateway` command: loads the subcommand, and turns a user's mistake into a message."""

import logging
import os
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from gateway.errors import UserError

# Each is a module here with a `command`, in the order of the help.
COMMANDS = (
    "demo",
    "inspect",
    "run",
    "fit",
    "score",
    "report",
    "reconstruct",
    "simulate",
    "models",
    "status",
    "alarms",
    "ack",
    "shelve",
    "rebaseline",
    "forget",
    "notify",
    "backup",
    "restore",
)


def main() -> None:
    # Before numpy loads. The matrices are small, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("gateway").setLevel(logging.INFO)
    try:
        _application(sys.argv[1:2])(prog_name="pca-gateway")
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}. Check the path, its permissions and the free space.")


def _application(asked: list[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    # Loading only the command asked for keeps the table library out of the service.
    for name in [name for name in asked if name in COMMANDS] or COMMANDS:
        command = import_module(f"gateway.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pca-gateway {version('pca-gateway')}")
        raise typer.Exit


def _root(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Sends a few PCA scores upstream in place of MQTT sensor readings, and names the sensor that fails."""


def _fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
