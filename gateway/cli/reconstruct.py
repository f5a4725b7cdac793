"""`pca-gateway reconstruct`: the receiving end."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import BROKER, with_settings
from gateway.cli.signals import stop_on_signals
from gateway.errors import UserError
from gateway.receive.databases.address import is_url
from gateway.receive.from_table import reconstruct_table
from gateway.receive.inbox import open_inbox
from gateway.receive.receiver import Receiver, Wishes
from gateway.settings import Settings
from gateway.store.registry import check_name, parse_version
from gateway.tables.write import check_target, is_stream


@with_settings("model", "models", "state", *BROKER)
def command(
    settings: Settings,
    scores: Annotated[
        Path | None, typer.Option("--from", metavar="SCORES.csv", help="A table from `score`, in place of a broker.")
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|URL",
            help="A .csv, .tsv, .jsonl or .parquet file; a postgresql:// URL; or an http(s):// URL that takes Influx "
            "line protocol.",
            show_default="standard output",
        ),
    ] = None,
    out_password_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file that holds the database's password or token.")
    ] = None,
    events: Annotated[
        Path | None, typer.Option(metavar="FILE.jsonl", help="Add the alarm events to this file.")
    ] = None,
    republish: Annotated[
        bool, typer.Option("--republish", help="Publish JSON on pca/<id>/readings/<device>, in place of a file.")
    ] = False,
    gateway: Annotated[
        str | None, typer.Option(metavar="ID", help="Listen to this gateway alone.", show_default="every one")
    ] = None,
    gateway_column: Annotated[
        bool, typer.Option("--gateway-column", help="Add a last column that names each row's gateway.")
    ] = False,
) -> None:
    """Turn scores back into channels, from a broker or a file.

    With --broker it adds to --out until it is stopped, takes models from the broker, and with --model keeps only
    that model's readings.
    """
    url, path = (out, None) if out and is_url(out) else (None, Path(out) if out else None)
    if out_password_file and not url:
        raise UserError("--out-password-file is for a database. Give --out its URL, or leave the file out.")
    if scores:
        if republish or gateway or gateway_column or events or url:
            raise UserError(
                "--republish, --gateway, --gateway-column, --events and a database need --broker. "
                "Leave them out with --from."
            )
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the unfinished file is removed
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` is no error
        report = reconstruct_table(scores, settings, path)
    elif "broker" in settings.model_fields_set:
        report = _receive(settings, Wishes(path, republish, gateway, gateway_column, url, out_password_file, events))
    else:
        raise UserError("Say where the scores are: --broker mqtt://HOST:1883, or --from SCORES.csv.")
    print("\n".join(report), file=sys.stderr)


def _receive(settings: Settings, wishes: Wishes) -> list[str]:
    if (wishes.out or wishes.database) and wishes.republish:
        raise UserError("Give --out or --republish. For both, run two of these, each with its own --state.")
    if wishes.out:
        check_target(wishes.out)
    if wishes.events:
        _check_events(wishes.events, wishes.out)
    name, pinned, version = (settings.model or "").partition("@")
    if pinned:
        parse_version(version)
    for what, given in (("a --gateway", wishes.gateway), ("a --model", settings.model and name)):
        if given is not None:
            check_name(given, what)
    stop = stop_on_signals()
    with open_inbox(settings.state) as inbox:
        return Receiver(settings, wishes, inbox, stop).run()


def _check_events(events: Path, out: Path | None) -> None:
    if not is_stream(events) and events.suffix.lower() not in (".jsonl", ".ndjson"):
        raise UserError("--events writes JSON Lines. End its name in .jsonl.")
    check_target(events, flag="--events")
    if out and out.resolve() == events.resolve():
        raise UserError("--out and --events are the same file. Give each its own.")
