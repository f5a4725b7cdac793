"""`pca-gateway models`: the registry."""

from contextlib import suppress
from typing import Annotated

import typer

from gateway.cli.options import with_settings
from gateway.cli.summary import print_summary
from gateway.errors import UserError
from gateway.names import listed
from gateway.settings import Settings
from gateway.store.registry import Registry, parse_version

command = typer.Typer(no_args_is_help=True, help="List models, and choose the active version.")
Name = Annotated[str, typer.Argument(metavar="NAME")]


@command.command("list")
@with_settings("models")
def list_models(settings: Settings) -> None:
    """List every version; * marks the active ones."""
    registry = Registry(settings.models)
    if not registry.names():
        print(f"There is no model in {registry.folder}.")
    for name in registry.names():
        for version in registry.versions(name):
            mark = "*" if version == registry.active(name) else " "
            try:
                model = registry.load(f"{name}@v{version}")
            except UserError as error:
                print(f"{mark} {name}@v{version}  {error}")
                continue
            origin = model.fitted_on
            shape = f"{len(model.channels)} channels, {model.pca.k} components"
            print(
                f"{mark} {model.ref}  {shape}, fitted {origin.created[:10]} on {origin.rows:,} rows of {origin.source}"
            )


@command.command()
@with_settings("models")
def show(settings: Settings, name: Annotated[str | None, typer.Argument(metavar="[NAME[@vN]]")] = None) -> None:
    """Print a model's quality."""
    print_summary(Registry(settings.models).load(name or settings.model))


@command.command()
@with_settings("models")
def promote(settings: Settings, name: Name, version: Annotated[str, typer.Argument(metavar="vN")]) -> None:
    """Make a version the active one."""
    registry, before = Registry(settings.models), []
    with suppress(UserError):  # the active version may be damaged
        before = registry.load(name).channels
    registry.promote(name, parse_version(version))
    print(f"{name}@{version} is active. A running gateway takes it up within seconds.")
    after = registry.load(name).channels
    if gone := [channel for channel in before if channel not in after]:
        print(f"It lacks {listed(gone)}. That is no longer watched, and its alarms are cleared.")


@command.command()
@with_settings("models")
def rollback(settings: Settings, name: Name) -> None:
    """Return to the version that was active before."""
    print(f"{name}@v{Registry(settings.models).rollback(name)} is active again.")
