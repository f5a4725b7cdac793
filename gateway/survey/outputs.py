"""What `inspect` leaves behind: a summary, a configuration and a recording."""

import math
from itertools import islice
from typing import Any

import polars as pl
from rich.console import Console
from rich.table import Table

from gateway.names import listed, printable
from gateway.records import SECOND, rfc3339
from gateway.survey.census import Census
from gateway.survey.doubts import spelt
from gateway.tables.write import TIME, Write

_CHUNK = 5000  # messages
_SHOWN, _SHOWN_CHANNELS = 4, 20
_ADVICE = {
    "timezone": "The devices send local times. Where clocks change in summer, name the zone: Europe/Berlin.",
    "missing": "These numbers look like a sensor's way of saying that it has no value. Remove any that is real.",
    "max_age": "Messages carry only some channels. The others keep their last value for this many seconds.",
}


def print_census(census: Census, messages: int, seconds: float) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    settings, seconds = census.settings, max(seconds, 0.001)
    retained = f", {census.retained:,} of them retained" if census.retained else ""
    console.print(
        f"\nHeard {messages:,} messages in {seconds:.0f} seconds ({messages / seconds:.3g} a second){retained}."
    )
    console.print(f"Read as {settings.format} on {settings.pattern.pattern}.")
    rates = (f"{printable(name)} ({count / seconds:.3g} a second)" for name, count in census.devices.items())
    console.print(f"Devices ({len(census.devices):,}): {listed(rates, 10)}\n")

    table = Table(box=None, pad_edge=False)
    for heading in ("channel", "devices", "values", "bad", "a second", "lowest", "highest", ""):
        table.add_column(heading, justify="left" if heading in ("channel", "") else "right", overflow="fold")
    for name, each in census.channels.items():
        counts = (f"{count:,}" for count in (len(each.last), each.values, each.bad))
        rate = each.values / len(each.last) / seconds
        table.add_row(printable(name), *counts, f"{rate:.3g}", f"{each.low:.6g}", f"{each.high:.6g}", each.flag)
    if census.channels:
        console.print(table, soft_wrap=False)
    if any(each.flag for each in census.channels.values()):
        console.print("\nA counter does not belong in a model, and a constant adds nothing to one.")
    if census.channels:
        console.print("\nThe first readings, as understood. Check the devices, the times and the values:\n")
        console.print(_first_readings(census), soft_wrap=False)
    for reason, names in census.left_out().items():
        console.print(f"\nLeft out {reason}: {listed(map(printable, names))}.")
    for reason, count in census.ignored.most_common():
        console.print(f"\nIgnored {count:,} ({reason}), such as {census.examples[reason]}")
    for reason, count in census.rejections.most_common():
        verdict = f"Left out {count:,} on other topics" if reason == "topic" else f"Rejected {count:,} ({reason})"
        console.print(f"\n{verdict}, such as {census.examples[reason]}")


def _first_readings(census: Census) -> Table:
    """A column for each reading, since there may be many channels."""
    readings = census.readings().take(slice(_SHOWN))
    table = Table(box=None, pad_edge=False)
    table.add_column("device", overflow="fold")
    for device in readings.device:
        table.add_column(printable(readings.names[device]), justify="right", overflow="fold")
    times = [rfc3339(time - time % SECOND) for time in readings.time.tolist()]
    table.add_row("date", *(time[:10] for time in times))
    table.add_row("time (UTC)", *(time[11:19] for time in times))
    for name, values in islice(zip(census.channels, readings.values.T.tolist(), strict=True), _SHOWN_CHANNELS):
        table.add_row(printable(name), *("missing" if math.isnan(each) else f"{each:.6g}" for each in values))
    return table


def as_toml(settings: dict[str, Any]) -> str:
    lines = ["# Drafted by `pca-gateway inspect`. Give it to `fit`, `score` and `run` with --config."]
    for key, value in settings.items():
        if key != "mapping":
            lines.append((f"# {_ADVICE[key]}\n" if key in _ADVICE else "") + f"{key} = {spelt(value)}")
    if "mapping" in settings:
        lines += ["", "[mapping]", *(f"{key} = {spelt(value)}" for key, value in settings["mapping"].items())]
    return "\n".join(lines) + "\n"


def record(census: Census, write: Write) -> int:
    """A row for each reading; or, for a stream that is joined, for each value, so that `fit` joins it the same way."""
    long = census.settings.join is not None
    rows, known, count = census.rows(retained=long), census.channels, 0
    schema: dict[str, Any] = {"time": pl.Int64, "device": pl.String}
    schema |= {"channel": pl.String, "value": pl.Float64} if long else {f"_{name}": pl.Float64 for name in known}
    while chunk := list(islice(rows, _CHUNK)):
        table: list[tuple[Any, ...]] = []
        for device, time, values in chunk:
            if long:
                table += [(time, device, name, value) for name, value in values.items() if name in known]
            elif not known.keys().isdisjoint(values):
                table.append((time, device, *map(values.get, known)))
        frame = pl.DataFrame(table, schema, orient="row").with_columns(pl.col("time").cast(TIME))
        write(frame.rename({f"_{name}": name for name in known if not long and name != "device"}))
        count += len(table)
    return count
