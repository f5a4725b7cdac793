"""A file of readings, whatever its format and shape."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from gateway.counters import only_rises
from gateway.errors import BadMessageError, UserError
from gateway.names import listed, locate, loose, split_tags, without_unit
from gateway.records import MAX_CHANNELS, SECOND, SOLE_DEVICE, Floats, Ints, Readings, group_by_device, usable
from gateway.sentinels import Sentinels
from gateway.settings import Settings
from gateway.tables import long
from gateway.tables.doubts import find_doubts
from gateway.tables.numbers import TRUTHS, tidy
from gateway.tables.quality import is_good, usual_code
from gateway.tables.rows import FIELD, Rows, plain_name
from gateway.wire.payloads.devices import DeviceRegistry

_INDEX = re.compile(r"|unnamed:\d+|index|level0|indexlevel0|#|row|rowid")  # as `loose` spells them
_COUNTER = "only ever rises, like a counter"
_SPARSE = 0.5  # a wide table with less than this share of its cells filled holds only changes


class Table:
    """`channels` names the columns or tags to read; without it, every numeric one.

    `fields` names others, such as a flag or a mode, which come along as `Readings.fields` unless they are channels.

    After reading, `channels` has their names, and `notes` says what was left out or assumed.
    """

    def __init__(
        self, path: Path, settings: Settings, channels: Sequence[str] = (), fields: Sequence[str] = ()
    ) -> None:
        self.path, self._settings, self.channels = path, settings, list(channels)
        self._rows = Rows(path, settings, channels, fields)
        self._fields = list(fields)
        self._device_registry = DeviceRegistry(settings.max_devices)
        self._index_of = cache(lambda name: self._device_registry.index(plain_name(name)))
        self._notes: list[str] = []
        roles = self._rows.roles
        self.timed = self._rows.times is not None
        if roles.value is not None:
            self._columns = [roles.value]
        else:
            self._columns = (
                self._find_columns() if channels else [x for x in self._rows.free if x not in roles.left_out]
            )
        if not self._columns:
            raise UserError(f"{path} has no column of numbers. Check the export.")
        if roles.device and loose(heading := self._headings(roles.device)) != "device":
            self._notes.append(f"Took the devices from {heading}.")
        for reason in dict.fromkeys(roles.left_out.values()):
            if columns := [at for at, why in roles.left_out.items() if why == reason and at not in self._columns]:
                self._notes.append(f"Left out {self._headings(columns)} ({reason}).")
        self._read, self._sentinels = 0, Sentinels()  # rows so far, and what was found in them
        self._pieces = roles.value is not None or self._has_only_changes()
        # Whether each row is a reading, and the columns are known, so that `chunks` can be used.
        self.streams = bool(channels) and not self._pieces

    @property
    def notes(self) -> list[str]:
        names, counts = self._rows.names, self._rows.texts
        texts = [f"{counts[at][0]:,} in {names[at]} ({counts[at][1]!r})" for at in self._columns if at in counts]
        notes = self._rows.notes + self._notes + self._sentinels.notes
        return notes + ([f"Text cells count as missing: {listed(texts)}."] if texts else [])

    def chunks(self) -> Iterator[Readings]:
        """A reading for each row, in the file's order."""
        self._read, self._sentinels = 0, Sentinels()
        for rows in self._rows.read(self._columns, self._pieces):
            time = rows["time"].to_numpy() if self.timed else np.arange(self._read, self._read + len(rows)) * SECOND
            cells = rows[list(map(str, self._columns))]
            blank = cells.select(pl.all().is_null()).to_numpy() if self._pieces else None
            self._read += len(rows)
            columns = cells.to_numpy(writable=True)
            for at, column in zip(self._columns, columns.T, strict=True):
                self._blank_sentinels(self._rows.names[at], column)
            values = np.ascontiguousarray(columns)  # numpy turns columns into rows faster than polars
            fields = {name: rows[FIELD + name].to_numpy() for name in self._rows.fields}
            yield Readings(self._device_registry.names, self._devices(rows), time, self._usable(values), blank, fields)

    def whole(self, thin: Callable[[Iterator[Readings]], Readings] | None = None) -> Readings:
        """Every reading: in the file's order, or in order of time where values had to be joined.

        `thin` may keep only some of the chunks' rows. It is not used where values have to be joined.
        """
        if self._rows.roles.value is not None:
            return self._from_values(self._long_values())
        readings = thin(self.chunks()) if thin and not self._pieces else Readings.concatenate(list(self.chunks()))
        if not self.channels:
            readings = self._keep_numeric(readings)
            chosen = [name for name, at in self._rows.fields.items() if at not in self._columns]
            readings = replace(readings, fields={name: readings.fields[name] for name in chosen})
        if readings.held is None:
            return readings
        where = {"device": readings.device, "time": readings.time}
        fields = {name: pl.DataFrame(where | {"value": each}).drop_nans() for name, each in readings.fields.items()}
        row, channel = np.nonzero(~readings.held)
        cells = {"device": readings.device[row], "time": readings.time[row], "channel": channel}
        rows = pl.DataFrame(cells | {"value": readings.values[row, channel]})
        return self._from_values(long.Values(readings.names, len(self.channels), rows, fields))

    def time_order(self, readings: Readings) -> Ints | slice:
        """The order in which to take the rows, so that each device's times rise."""
        if not (count := steps_back(readings)):
            return slice(None)
        self._notes.append(f"Rows out of order: {count:,}. They were taken in order of time.")
        return np.argsort(readings.time, kind="stable")

    def doubts(self, readings: Readings) -> list[str]:
        """What may be wrong with readings that a model is about to learn."""
        return find_doubts(readings, self.channels, self._settings)

    def _headings(self, columns: Sequence[int]) -> str:
        return listed(self._rows.names[at] or f"column {at + 1}" for at in columns)

    def _blank_sentinels(self, channel: str, values: Floats) -> None:
        if not self._settings.missing:  # else the user has said which numbers stand for no value
            self._sentinels.blank(channel, values)

    def _find_columns(self) -> list[int]:
        free = self._rows.free
        if not self._rows.headed and len(free) == len(self.channels):
            self._notes.append("The table has no header, so its columns were taken in order.")
            return free
        return [free[at] for at in self._locate([self._rows.names[at] for at in free], "column")]

    def _locate(self, names: Sequence[str], what: str) -> list[int]:
        found = {channel: locate(channel, names) for channel in self.channels}
        if absent := [channel for channel, places in found.items() if not places]:
            raise UserError(
                f"{self.path} has no {what} for {listed(absent)}. Expected: {listed(self.channels)}. "
                f"Found: {listed(filter(None, names), 40)}. Check the file and the names."
            )
        uses = Counter(at for channel in self.channels for at in found[channel])
        if twice := [channel for channel, places in found.items() if len(places) > 1 or uses[places[0]] > 1]:
            raise UserError(f"{listed(twice)} appears twice, in {self.path} or among the channels. Name each once.")
        return [places[0] for places in found.values()]

    def _keep_numeric(self, readings: Readings) -> Readings:
        left_out, kept = defaultdict(list), []
        counts = len(readings) - np.isnan(readings.values).sum(axis=0)
        for at, count in zip(self._columns, counts, strict=True):
            name = self._rows.names[at]
            texts, example = self._rows.texts.get(at, (0, ""))
            if not count and example.lower() in TRUTHS:
                reason = "true or false; to send it upstream, name it with the other --channels"
            elif texts * len(readings) > count * self._read:
                reason = "mostly text" if count else "text"
            elif not count:
                reason = "no values"
            elif _INDEX.fullmatch(loose(name)):
                reason = "row numbers" if name else "no name"
            else:
                kept.append(at)
                continue
            if name or reason != "no values":
                left_out[reason].append(name or f"column {at + 1}")
        order = np.argsort(readings.time, kind="stable")
        series = {at: readings.values[:, place] for place, at in enumerate(self._columns) if at in kept}
        counters = [at for at in kept if only_rises(readings.device, series[at], order)]
        if counters and len(kept) - len(counters) >= 2:
            left_out[_COUNTER], kept = [self._rows.names[at] for at in counters], [x for x in kept if x not in counters]
        self._notes += [f"Left out {listed(names)} ({reason})." for reason, names in left_out.items()]
        if "text" in left_out and not self._rows.roles.device and self._settings.device_column is None:
            self._notes.append(
                "All rows were taken as one device. If a column tells several apart, set --device-column."
            )
        if len(kept) < len(self._columns):
            mask = np.isin(self._columns, kept)
            held = None if readings.held is None else readings.held.compress(mask, axis=1)
            readings = replace(readings, values=readings.values.compress(mask, axis=1), held=held)
        self._columns = kept
        self._name_channels([self._rows.names[at] for at in kept], "column")
        return readings

    def _name_channels(self, names: list[str], what: str) -> None:
        if not 2 <= len(names) <= MAX_CHANNELS:
            problem = f"{self.path} has {len(names)} numeric {what}s ({listed(names)}), and a model takes 2 to"
            raise UserError(" ".join([f"{problem} {MAX_CHANNELS}.", *self.notes, "Check the file, or set --channels."]))
        short = Counter(map(without_unit, names))
        self.channels = [without_unit(name) if short[without_unit(name)] == 1 else name for name in names]
        self._locate(names, what)

    def _has_only_changes(self) -> bool:
        if not self.timed or self._settings.interval:
            return self.timed
        columns = (tidy(self._rows.head[str(at)]) for at in self._columns)
        filled = np.array([cells.is_not_null() for cells in columns if cells.str.contains(r"^\W?\d").any()]).T
        if not filled.size:
            return False
        share = filled[filled.any(axis=1)].mean()
        return bool(share <= _SPARSE or (share < 1 and self._settings.max_age))

    def _long_values(self) -> long.Values:
        rows = pl.concat(self._rows.read(self._columns, pieces=True)).rename({str(self._columns[0]): "value"})
        for quality in self._rows.roles.qualities[:1]:
            usual = usual_code(rows["quality"], self._rows.names[quality.column], rows["value"])
            if not (good := is_good(rows["quality"], usual)).all():
                rule = "" if usual is None else f" The code {usual!r} was taken as good."
                self._notes.append(
                    f"Took the quality from {self._headings([quality.column])}.{rule} "
                    f"Values of bad quality count as missing: {(~good).sum():,}."
                )
                rows = rows.with_columns(
                    pl.when(good).then(key).alias(key) for key in {"value", FIELD} & {*rows.columns}
                )
        spellings = long.spellings(rows)
        rows, tags = rows.with_columns(pl.col("tag").replace(spellings)), list(dict.fromkeys(spellings.values()))
        whole_names = "device" in rows.columns or any(locate(channel, tags) for channel in self.channels)
        if not whole_names and (parts := split_tags(tags)):
            self._notes.append(f"Took each tag as a device and a channel: {' and '.join(parts[tags[0]])}, and so on.")
            sides = ({tag: pair[side] for tag, pair in parts.items()} for side in (0, 1))
            rows = rows.with_columns(pl.col("tag").replace(next(sides)).alias(role) for role in ("device", "tag"))
        numeric = rows.group_by("tag", maintain_order=True).agg(pl.col("value").is_finite().sum() > 1)
        every = numeric["tag"].to_list()
        field_tags = {name: every[places[0]] for name in self._fields if (places := locate(name, every))}
        if self.channels:
            tags = every
            tags = [tags[at] for at in self._locate(tags, "tag")]
        else:
            tags = numeric.filter("value")["tag"].to_list()
            if scarce := [tag for tag in numeric.filter(~pl.col("value"))["tag"] if tag not in field_tags.values()]:
                self._notes.append(f"Left out {listed(scarce)} (under two values).")
            series = rows.select("tag", "time", "value", device=self._devices(rows)).partition_by("tag", as_dict=True)
            counters = [tag for tag in tags if long.is_counter(series[tag,])]
            if counters and len(tags) - len(counters) >= 2:
                self._notes.append(f"Left out {listed(counters)} ({_COUNTER}).")
                tags = [tag for tag in tags if tag not in counters]
            self._name_channels(tags, "tag")
        own = {name: (rows.filter(pl.col("tag") == tag), FIELD) for name, tag in field_tags.items() if tag not in tags}
        own |= {name: (rows.drop_nulls(FIELD + name), FIELD + name) for name in self._rows.fields}
        fields = {name: each.select("time", device=self._devices(each), value=key) for name, (each, key) in own.items()}
        rows = rows.filter(pl.col("tag").is_in(tags))
        if fields and not rows["value"].is_nan().any():
            self._rows.texts.clear()  # they were all a field's
        channel = rows["tag"].replace_strict(tags, list(range(len(tags))))
        values = rows["value"].to_numpy(writable=True)
        by_channel = channel.to_frame().with_row_index().partition_by("tag", as_dict=True)
        for (number,), part in by_channel.items():
            own_rows = part["index"].to_numpy()
            series_values = values[own_rows]
            self._blank_sentinels(self.channels[number], series_values)
            values[own_rows] = series_values
        rows = rows.select("time", device=self._devices(rows), channel=channel, value=self._usable(values))
        return long.Values(self._device_registry.names, len(tags), rows, fields)

    def _from_values(self, values: long.Values) -> Readings:
        rule = self._settings.join
        if rule is None and long.is_aligned(values):
            return long.with_fields(long.pivot(values), values)
        rule = rule or self._settings.join_rule()
        readings = long.joined(values, rule)
        held = "until it changes" if rule.max_age == np.inf else f"for up to {rule.max_age:g} seconds (--max-age)"
        self._notes.append(
            f"Joined {len(values.rows):,} values into {len(readings):,} readings. An absent value is held {held}."
        )
        return long.with_fields(readings, values)

    def _devices(self, rows: pl.DataFrame) -> Ints:
        try:
            if "device" not in rows.columns:
                return np.full(len(rows), self._device_registry.index(SOLE_DEVICE))
            names = rows["device"].unique(maintain_order=True)
            index = np.array([self._index_of(name) for name in names.to_list()], np.int64)
        except BadMessageError as error:
            raise UserError(f"{self.path}: {error}. Check its column of devices.") from None
        if len(index) == 1:
            return index.repeat(len(rows))
        return index.take(rows["device"].cast(pl.Enum(names)).to_physical().to_numpy())

    def _usable(self, values: Floats) -> Floats:
        return usable(values, self._settings.missing)


def steps_back(readings: Readings) -> int:
    """How many rows are older than their device's row before."""
    if (np.diff(readings.time) >= 0).all():
        return 0
    groups = group_by_device(readings.device)
    return int(np.count_nonzero(groups.steps(readings.time[groups.order]) < 0))
