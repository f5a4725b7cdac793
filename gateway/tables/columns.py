"""What each column is for, besides the time: the device, a quality, or in a long table the tag and its value."""

from dataclasses import dataclass

import polars as pl

from gateway.errors import UserError
from gateway.tables.dates import is_dated
from gateway.tables.devices import DEVICE_NAMES, find_device
from gateway.tables.quality import Quality, long_quality, may_be_quality, wide_qualities
from gateway.tables.sample import Sample
from gateway.tables.timing import TIME_NAMES, RowTimes

# Names as `loose` gives them, the likeliest first.
_TAG = (
    *("channel", "tag", "tagname", "tagpath", "path", "field", "sensor", "sensorid", "signal", "metric"),
    *("variable", "parameter", "point", "entityid", "name", "measurement", "tagid", "id"),
)
_VALUE = ("value", "val", "v", "reading", "floatvalue", "state")
_FEW_ROWS = 20
ROLE_NAMES = {*TIME_NAMES, *DEVICE_NAMES, "channel", "tag", "tagname", "value"}


@dataclass(frozen=True)
class Roles:
    """Columns by their number."""

    device: list[int]  # several if it takes them all to tell the devices apart
    tag: int | None  # with `value`, only in a long table
    value: int | None
    qualities: list[Quality]
    left_out: dict[int, str]  # columns of numbers that are no channels, and why


def find_roles(sample: Sample, times: RowTimes | None, fields: list[int]) -> Roles:
    """A column is known by an option, by a usual name or by how it behaves. Two plausible answers are refused.

    `fields` are states that a condition asks about. They get no role, unless rows cannot be told apart without them.
    """
    if (device := sample.stated["device"]) is None:
        device = [at for at in [sample.named(DEVICE_NAMES)] if at is not None]
    fields = [at for at in fields if at in sample.free and at not in device]
    sample.take(*device, *fields)
    tag, value = _tag_and_value(sample, times)
    if tag is not None and value is not None:
        sample.take(tag, value)
        measured = [value]
    else:
        measured = sample.wanted + [at for at in sample.free if sample.is_numeric(at) and not sample.is_code(at)]
    if sample.stated["device"] is None:
        device = find_device(sample, times, device, tag, measured, fields)
        sample.take(*device)
    if tag is not None and value is not None:
        qualities = long_quality(sample, tag, value)
        left_out = {at: "neither the value nor its quality" for at in sample.free if sample.is_numeric(at)}
        return Roles(device, tag, value, qualities, left_out)
    if times and len(sample.wanted) < 2 and sample.stated["device"] is sample.stated["tag"] is None:
        _refuse_tags_as_devices(sample, device, measured)
    qualities, left_out = wide_qualities(sample)
    fleet = sample.distinct(device)
    for at in sample.free:
        if sample.is_numeric(at) and sample.is_label(at):
            twin = fleet > 2 and sample.distinct([at]) == sample.distinct([*device, at]) == fleet
            if twin or sample.is_named_as_id(at):
                left_out[at] = "an id, not a measurement"
    return Roles(device, None, None, qualities, left_out)


def _tag_and_value(sample: Sample, times: RowTimes | None) -> tuple[int | None, int | None]:
    """A table is long if it has one column of measurements, and another that says what was measured."""
    tags, values = sample.stated["tag"], sample.stated["value"]
    stated = bool(tags or values)
    if stated and not times:
        raise UserError(f"{sample.source} has one value a row, and so needs times. Name them with --time-column.")
    if not times or tags == [] or values == [] or (len(sample.wanted) > 1 and not stated):
        return None, None
    numeric = [at for at in sample.free if sample.is_numeric(at)]
    varied = [at for at in numeric if not sample.is_code(at) and not _is_bookkeeping(sample, at, times.columns)]
    value = values[0] if values else sample.named(_VALUE, numeric or None)
    if value is None and len(only := varied if len(numeric) > 1 else numeric) == 1:
        value = only[0]
    # A wide table may have a column called value too, but then it has many other numbers.
    if value is None or (not stated and sum(at != value and not sample.is_label(at) for at in varied) > 1):
        if stated:
            raise UserError(f"{sample.source} may have its values in {sample.heading(*numeric)}. Set --value-column.")
        return None, None
    tag = tags[0] if tags else _tag(sample, value, times.columns)
    if tag is None:
        if stated:
            raise UserError(f"{sample.source} has no column that names each value's channel. Set --tag-column.")
        return None, None
    others = [at for at in numeric if at not in (tag, value) and not sample.follows(at, [tag])]
    unnamed = sample.keys[tag] not in _TAG and sample.keys[value] not in _VALUE
    if others and unnamed and not stated and _explained(sample, value, tag) < 0.5:
        raise UserError(
            f"In {sample.source}, {sample.heading(tag)} may name channels or devices. "
            f"Set {sample.option('tag', tag)} or {sample.option('device', tag)}."
        )
    return tag, value


def _is_bookkeeping(sample: Sample, at: int, time: list[int]) -> bool:
    """Whether a column only numbers the rows, gives their time once more, or describes a tag, as its limits do."""
    names = [x for x in sample.free if not sample.is_numeric(x) and 3 * sample.distinct([x]) <= len(sample.rows)]
    if any(sample.follows(at, [name]) for name in names):
        return True
    counts = sample.numbers(at).drop_nulls().is_sorted() and (sample.is_label(at) or len(sample.rows) >= _FEW_ROWS)
    times_repeat = 1.5 * sample.distinct(time) < len(sample.rows)
    return counts or (times_repeat and sample.follows(at, time)) or sample.keys[at] in TIME_NAMES


def _tag(sample: Sample, value: int, time: list[int]) -> int | None:
    """Of the columns of labels, the one on which the value depends: flow and speed differ more than two pumps do."""
    labels = [at for at in sample.free if at != value and sample.is_label(at)]
    named = sample.named(_TAG, labels)
    labels = [at for at in labels if not may_be_quality(sample, at) and not sample.looks(at, is_dated)]
    few = [at for at in labels if 1 < sample.cells[at].n_unique() <= len(sample.rows) / 2]
    # Numbers name tags only if they tell rows of one time apart.
    few = [at for at in few if not sample.is_numeric(at) or sample.distinct([*time, at]) > 1.5 * sample.distinct(time)]
    few.sort(key=lambda at: (at != named, sample.is_numeric(at), -sample.cells[at].n_unique()))
    rivals: list[int] = []
    for at in few:  # a tag's unit, description and number all follow from it
        if not any(sample.follows(at, [each]) for each in rivals):
            rivals.append(at)
    rivals = [at for at in rivals if at == named or not any(sample.follows(at, [x]) for x in rivals if x != at)]
    if len(rivals) < 2 or (named is not None and named not in rivals):
        if named is not None or rivals:
            return rivals[0] if named is None else named
        # Too few rows to repeat a tag.
        return next((at for at in labels if not sample.is_numeric(at) and len(sample.rows) < _FEW_ROWS), None)
    shares = {at: _explained(sample, value, at) for at in rivals}
    best, second = sorted(rivals, key=shares.__getitem__, reverse=True)[:2]
    clear = shares[best] > 0.5 and shares[best] > 2 * shares[second]
    if clear and (named is None or _TAG.index(sample.keys[named]) >= _TAG.index("name")):
        return best
    if named is not None and (not clear or named == best):
        return named
    raise UserError(
        f"In {sample.source}, {sample.heading(best)} or {sample.heading(second)} may name the channels. "
        f"Set {sample.option('tag', best)} or {sample.option('tag', second)}."
    )


def _explained(sample: Sample, value: int, label: int) -> float:
    """The share of the values' variance that lies between the labels. Ranks keep one wild value from deciding it."""
    rows = pl.DataFrame({"rank": sample.numbers(value).rank(), "label": sample.cells[label]}).drop_nulls()
    share = rows.select(pl.col("rank").mean().over("label").var() / pl.col("rank").var()).to_series()
    return float(share.fill_nan(0).fill_null(0).item())


def _refuse_tags_as_devices(sample: Sample, device: list[int], measured: list[int]) -> None:
    """A long table with a mean, a minimum and a maximum in each row looks like a fleet, but of very unlike devices."""
    for at in device if len(measured) > 1 else ():
        rows = pl.DataFrame([sample.numbers(each).abs() for each in measured]).group_by(sample.cells[at]).median()
        levels = rows.drop(str(at)).drop_nulls()
        unlike = levels.select(pl.all().max() > 3 * pl.all().min()).to_numpy()
        alike = levels.select(pl.max_horizontal(pl.all()) <= 2 * pl.min_horizontal(pl.all())).to_numpy()
        if sample.keys[at] not in DEVICE_NAMES and len(levels) > 1 and unlike.all() and alike.mean() > 0.5:
            raise UserError(
                f"In {sample.source}, {sample.heading(at)} may name channels or devices. For channels, set "
                f"--value-column to one of {sample.heading(*measured)}. For devices, set {sample.option('device', at)}."
            )
