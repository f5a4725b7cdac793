"""`pca-gateway simulate`: synthetic readings, to a broker or a file."""

import math
import secrets
from functools import partial
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from gateway.cli.options import BROKER, with_settings
from gateway.cli.signals import stop_on_signals
from gateway.clock import wall_time
from gateway.durations import DAY, MINUTE, parse_duration
from gateway.errors import UserError
from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link
from gateway.offline import pump
from gateway.offline.fault_syntax import FAULT_SYNTAX, parse_fault
from gateway.offline.simulate import Sampler, SimulatedFleet, array_sampler, float32_payloads, json_payloads, publish
from gateway.offline.synthetic import SensorArray, SensorFault, device_names
from gateway.records import MAX_CHANNELS, SECOND, numbered_channels
from gateway.settings import Settings
from gateway.tables.write import table_writer, time_column
from gateway.wire.topics import TopicPattern

_FILE_ROWS, _PUMP_FILE_SPAN = 2000, 30 * DAY
_ARRAY_CHANNELS = 16
_CHUNK_CELLS = 1 << 20


@with_settings(*BROKER, "topic", "format")
def command(
    settings: Settings,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write a table, and publish nothing.")] = None,
    machine: Annotated[
        str,
        typer.Option(
            metavar="pump|NUMBER", help="A pump, or the sensor array: another number mixes its channels differently."
        ),
    ] = "0",
    devices: Annotated[int, typer.Option(min=1, max=100_000, help="They are named sim01, sim02 and so on.")] = 1,
    rate: Annotated[
        float | None,
        typer.Option(
            metavar="HZ",
            min=1e-4,
            max=1e6,
            help="Readings a second from each.",
            show_default="1; one a minute in a pump's file",
        ),
    ] = None,
    period: Annotated[str | None, typer.Option(metavar="TIME", help="In place of --rate, as in 10s or 5m.")] = None,
    rows: Annotated[
        int | None,
        typer.Option(
            min=1, help="Readings from each device.", show_default="2,000 in a file, 30 days in a pump's, else endless"
        ),
    ] = None,
    span: Annotated[str | None, typer.Option(metavar="TIME", help="In place of --rows, as in 8h or 14d.")] = None,
    past: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Begin this long ago, as in 14d: publish that at once, then carry on."),
    ] = None,
    fault: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND[:OPTIONS]",
            help=f"bias, drift, stuck, noise or dropout, as {FAULT_SYNTAX}. "
            "A pump also has bearing, wear, transmitter and strainer, which grow by their size each day.",
        ),
    ] = None,
    channels: Annotated[
        int | None,
        typer.Option(min=2, max=MAX_CHANNELS, help="The array's; they are named ch01 and so on.", show_default="16"),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the values repeatable.")] = None,
) -> None:
    """Make readings of a simulated sensor array or pump, with faults on request."""
    is_pump = machine == "pump"
    if not (is_pump or machine.isdecimal()):
        raise UserError(f"There is no machine {machine!r}. Give --machine pump, or a number for the sensor array.")
    if is_pump and channels:
        raise UserError("A pump has channels of its own. Leave out --channels.")
    if (rate and period) or (rows and span):
        raise UserError("Give only one of --rate and --period, and only one of --rows and --span.")
    if past and out:
        raise UserError("--past is for publishing. Give the length of a file with --span.")

    seconds = _duration("--period", period) if period else 1 / rate if rate else MINUTE if is_pump and out else 1
    if span:
        rows = max(round(_duration("--span", span) / seconds), 1)
    elif out and not rows:
        rows = math.ceil(_PUMP_FILE_SPAN / seconds) if is_pump else _FILE_ROWS
    total = (rows or math.inf) * devices

    names = pump.CHANNELS if is_pump else numbered_channels(channels or _ARRAY_CHANNELS)
    slow_kinds = list(pump.DAILY_GROWTH) if is_pump else []
    faults = [parse_fault(text, names, device_names(devices), seconds, slow_kinds) for text in fault or []]
    sample: Sampler
    if is_pump:
        slow_faults = [each for each in faults if isinstance(each, pump.SlowFault)]
        sample = pump.Pumps(devices, seconds, seed, slow_faults).sample
    else:
        sample = array_sampler(SensorArray(int(machine), len(names)), seed)
    sensor_faults = [each for each in faults if isinstance(each, SensorFault)]
    ago = _duration("--past", past) if past else 0
    start = pump.FIRST_TIME if out else wall_time() - round(ago * SECOND)
    fleet = SimulatedFleet(sample, devices, seconds, start, sensor_faults, seed)

    if is_pump:
        print("Units: " + ", ".join(f"{channel}={unit}" for channel, unit in pump.UNITS.items()))
    if out:
        _write(fleet, names, int(total), out)
        print(f"Wrote {fleet.made:,} readings to {out}.")
    else:
        _publish(fleet, names if is_pump else None, total, ago, settings)
        print(f"Published {fleet.made:,} readings.")


def _duration(flag: str, text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise UserError(f"Bad {flag}: {error}.") from None
    if not seconds:
        raise UserError(f"Bad {flag}: give a time longer than {text}.")
    return seconds


def _publish(fleet: SimulatedFleet, channels: list[str] | None, total: float, ago: float, settings: Settings) -> None:
    if {"+", "#"} & set(TopicPattern(settings.topic).pattern) or "{channel}" in settings.topic:
        raise UserError(f"Cannot publish to {settings.topic}. Give --topic without +, # and {{channel}}.")
    if settings.format not in ("json", "float32"):
        raise UserError("Simulated devices send --format json or float32.")
    encode = float32_payloads if settings.format == "float32" else partial(json_payloads, channels=channels)
    link = Link(Endpoint.of(settings), Session(f"pca-simulate-{secrets.token_hex(4)}", persistent=False))
    stop = stop_on_signals()
    publish(fleet, link, settings.topic, encode, total, lambda _: not stop.is_set(), overdue=ago * fleet.rate)


def _write(fleet: SimulatedFleet, channels: list[str], total: int, out: Path) -> None:
    with table_writer(out) as write:
        while fleet.made < total:
            readings = fleet.next(min(_CHUNK_CELLS // len(channels), total - fleet.made))
            labels = [time_column(readings.time), pl.Series("device", fleet.names).gather(readings.device)]
            write(pl.DataFrame(labels).hstack(pl.from_numpy(readings.values, channels, orient="row")))
