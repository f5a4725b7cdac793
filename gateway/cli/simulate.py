"""`pca-gateway simulate`: synthetic readings, to a broker or a file."""

import math
import secrets
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from gateway.cli.options import BROKER, with_settings
from gateway.cli.signals import stop_on_signals
from gateway.clock import wall_time
from gateway.errors import UserError
from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link
from gateway.offline.simulate import SimulatedFleet, publish
from gateway.offline.synthetic import FAULT_SYNTAX, SensorArray, SensorFault, device_names
from gateway.records import MAX_CHANNELS, SECOND, numbered_channels
from gateway.settings import Settings
from gateway.tables.write import table_writer, time_column
from gateway.wire.topics import TopicPattern

_FILE_ROWS = 2000
_CHUNK_CELLS = 1 << 20
_FILE_START = 1_767_225_600 * SECOND  # 2026-01-01, so that a seed always gives the same file


@with_settings(*BROKER, "topic", "format")
def command(
    settings: Settings,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write a table, and publish nothing.")] = None,
    devices: Annotated[int, typer.Option(min=1, max=100_000, help="They are named sim01, sim02 and so on.")] = 1,
    rate: Annotated[float, typer.Option(metavar="HZ", min=1e-4, max=1e6, help="Readings a second from each.")] = 1,
    rows: Annotated[
        int | None, typer.Option(min=1, help="Readings from each device.", show_default="2,000 in a file, else endless")
    ] = None,
    fault: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND[:OPTIONS]", help=f"bias, drift, stuck, noise or dropout, as {FAULT_SYNTAX}."),
    ] = None,
    channels: Annotated[int, typer.Option(min=2, max=MAX_CHANNELS, help="They are named ch01, ch02 and so on.")] = 16,
    machine: Annotated[int, typer.Option(min=0, help="Another number mixes the channels differently.")] = 0,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the values repeatable.")] = None,
) -> None:
    """Make synthetic readings, with faults on request."""
    names = numbered_channels(channels)
    faults = [SensorFault.parse(text, names, device_names(devices)) for text in fault or []]
    start = _FILE_START if out else wall_time()
    fleet = SimulatedFleet(SensorArray(machine, channels), devices, rate, start, faults, seed)
    if out:
        _write(fleet, names, (rows or _FILE_ROWS) * devices, out)
        print(f"Wrote {fleet.made:,} readings to {out}.")
        return
    if {"+", "#"} & set(TopicPattern(settings.topic).pattern) or "{channel}" in settings.topic:
        raise UserError(f"Cannot publish to {settings.topic}. Give --topic without +, # and {{channel}}.")
    if settings.format not in ("json", "float32"):
        raise UserError("Simulated devices send --format json or float32.")
    link = Link(Endpoint.of(settings), Session(f"pca-simulate-{secrets.token_hex(4)}", persistent=False))
    stop = stop_on_signals()
    publish(fleet, link, settings.topic, settings.format, (rows or math.inf) * devices, lambda _: not stop.is_set())
    print(f"Published {fleet.made:,} readings.")


def _write(fleet: SimulatedFleet, channels: list[str], total: int, out: Path) -> None:
    with table_writer(out) as write:
        while fleet.made < total:
            readings = fleet.next(min(_CHUNK_CELLS // len(channels), total - fleet.made))
            labels = [time_column(readings.time), pl.Series("device", fleet.names).gather(readings.device)]
            write(pl.DataFrame(labels).hstack(pl.from_numpy(readings.values, channels, orient="row")))
