"""`pca-gateway notify test`: send a test message through each service."""

from functools import partial
from typing import Annotated

import typer

from gateway.background import in_background
from gateway.cli.options import with_settings
from gateway.errors import UserError
from gateway.names import listed
from gateway.notify.destinations import Destination, destinations_of
from gateway.notify.messages import trial_letter
from gateway.notify.notifier import letterhead
from gateway.settings import Settings

command = typer.Typer(no_args_is_help=True, help="Check the services that are told of alarms.")


@command.command("test")
@with_settings()
def send_test(
    settings: Settings,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Only this service; otherwise all.")] = "",
) -> None:
    """Send a test message through each entry of `notify`. The gateway need not be running."""
    destinations, head = destinations_of(settings.notify), letterhead(settings)
    if not destinations:
        raise UserError('Nobody is notified. Give --config a file with a line like: notify = ["mailto://..."]')
    if name and name not in destinations:
        raise UserError(f"No entry of `notify` is called {name!r}. They are {listed(destinations)}.")

    def trial(name: str, destination: Destination) -> str | None:
        return destination.send(trial_letter(name, head)).problem

    chosen = {name: destinations[name]} if name else destinations
    trials = {each: in_background(partial(trial, each, destination)) for each, destination in chosen.items()}
    for each, outcome in trials.items():
        print(f"{each}: {outcome.result() or 'sent'}.", flush=True)
    if failed := [each for each, outcome in trials.items() if outcome.result()]:
        raise UserError(f"The test did not get through {listed(failed)}. Check the URL, and that the service is up.")
