"""`pca-gateway inspect`: listens, shows what it finds, and drafts a configuration."""

import shlex
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any

import typer

from gateway.cli.options import BROKER, with_settings
from gateway.cli.signals import stop_on_signals
from gateway.errors import UserError
from gateway.mqtt.endpoint import Endpoint
from gateway.names import join_list
from gateway.settings import Settings
from gateway.store.files import replacing
from gateway.survey import outputs
from gateway.survey.capture import Capture
from gateway.survey.census import Census, survey
from gateway.tables.write import is_stream, table_writer
from gateway.wire.payloads.settings import PayloadSettings

_CONFIG = Path("gateway.toml")
_PAYLOAD = tuple(PayloadSettings.model_fields)


@with_settings(*BROKER, *(name for name in _PAYLOAD if name not in ("mapping", "rebirth")))
def command(
    settings: Settings,
    duration: Annotated[float, typer.Option(metavar="SECONDS", min=0.1, help="How long to listen.")] = 15,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The configuration to write.", show_default=f"a new {_CONFIG}")
    ] = None,
    record: Annotated[Path | None, typer.Option(metavar="FILE", help="A table to record to, for `fit`.")] = None,
) -> None:
    """Listen to a broker, show what it carries, and draft a configuration.

    Nothing is published. --topic takes any filter here, and is # unless set.
    """
    stated = {name: getattr(settings, name) for name in _PAYLOAD if name in settings.model_fields_set}
    asked = PayloadSettings(**({"topic": "#"} | stated))
    endpoint, stop = Endpoint.of(settings), stop_on_signals()
    # Beside the recording, since a long one may not fit in a /tmp that is kept in memory.
    folder = record.parent if record and not is_stream(record) else None
    with table_writer(record) if record else nullcontext() as write, TemporaryFile(dir=folder) as spool:
        capture = Capture(spool)
        capture.listen(endpoint, _filter(asked), duration, stop.is_set)
        if not capture.count:
            raise UserError(
                f"Heard nothing on {_filter(asked)}. Check --topic (# hears everything) and the broker's access "
                "list, or listen for longer with --duration."
            )
        drafted, census = survey(capture, asked)
        outputs.print_census(census, capture.count, capture.seconds)
        if len(census.channels) < 2:
            raise UserError(
                "Found fewer than two channels of numbers. Listen for longer with --duration, or say more with "
                "--topic, --format or a [mapping] in --config."
            )
        if write:
            print(f"\nRecorded {outputs.record(census, write):,} rows to {record}.")
    config = _save(outputs.as_toml(_connection(settings, endpoint) | drafted), out)
    _print_next_steps(census, config, record, has_password=bool(endpoint.password and not settings.password_file))


def _filter(asked: PayloadSettings) -> str:
    return "#" if asked.topic == "#" else asked.pattern.filter


def _connection(settings: Settings, endpoint: Endpoint) -> dict[str, Any]:
    """The way to the broker, without any password."""
    found = settings.model_dump(mode="json", include=set(BROKER), exclude_unset=True, exclude_none=True)
    found["broker"] = str(endpoint) + (endpoint.path if endpoint.scheme.startswith("ws") else "")
    if endpoint.proxy:
        found["proxy"] = str(endpoint.proxy)
    return found | ({"username": endpoint.username} if endpoint.username else {})


def _save(text: str, out: Path | None) -> Path:
    if out is None and _CONFIG.exists():
        print(f"\n{_CONFIG} exists and is left as it is; --out names a file to write. The draft:\n\n{text}")
    else:
        with replacing(out or _CONFIG) as file:
            file.write(text.encode())
        print(f"\nWrote {out or _CONFIG}:\n\n{text}")
    return out or _CONFIG


def _print_next_steps(census: Census, config: Path, record: Path | None, has_password: bool) -> None:
    useful = [name for name, channel in census.channels.items() if not channel.flag]
    channels = ["--channels", join_list(useful)] if record and 2 <= len(useful) < len(census.channels) else []
    # `run` must name the model, since the folder may hold others, as a checkout's does.
    run = ["run", "--model", "plant"]
    steps = [["fit", str(record), "--name", "plant", *channels], run] if record else [[*run, "--learn", "7d"]]
    print("Next, with the plant running normally" + (" and PCA_GATEWAY_PASSWORD set:" if has_password else ":"))
    for step in steps:
        print("  " + shlex.join(["pca-gateway", *step, "--config", str(config)]))
