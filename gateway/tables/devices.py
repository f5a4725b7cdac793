"""Which columns name the device, judged by how they behave: whatever their heading, and even if they hold numbers."""

from itertools import combinations

import polars as pl

from gateway.errors import UserError
from gateway.records import SECOND
from gateway.tables.quality import has_opc_words, may_be_quality
from gateway.tables.sample import FIRST_TIMES, Sample
from gateway.tables.timing import RowTimes

DEVICE_NAMES = ("device", "deviceid", "devicename", "asset", "assetid", "machine", "machineid", "equipment")
_MOST_CANDIDATES = 12
_FEWEST_ROWS = 20  # below which a pattern may be chance
_DAY = 86_400 * SECOND
_OR_NONE = "or --device-column none if all rows are of one device"
_TIME = pl.col("time")


def find_device(
    sample: Sample, times: RowTimes | None, named: list[int], tag: int | None, measured: list[int], fields: list[int]
) -> list[int]:
    """The `named` column, with any other that it needs to tell the rows apart. Empty if all rows are one device's."""
    labels = [
        at for at in sample.free + fields if sample.is_label(at) or sample.cells[at].n_unique() <= _MOST_CANDIDATES
    ]
    labels = [at for at in labels if not has_opc_words(sample.cells[at])]
    labels = [at for at in labels if not sample.follows(at, named if tag is None else [*named, tag])]
    likely = [at for at in labels if sample.is_label(at) and not (at in fields or may_be_quality(sample, at))]
    for at in likely if not times and not named else ():
        if sample.is_named_as_id(at) and sample.cells[at].n_unique() <= len(sample.rows) / 5:
            raise _ask(sample, [at], _OR_NONE)
    if not labels or not times:
        return named
    labels.sort(key=lambda at: (sample.is_numeric(at), not sample.is_named_as_id(at), not sample.is_label(at)))
    labels = labels[:_MOST_CANDIDATES]
    values = {f"value {at}": sample.numbers(at) for at in measured[:_MOST_CANDIDATES]}
    rows = sample.rows.with_columns(time=times.written(sample.rows)[0], **values).with_row_index()
    rows = rows.drop_nulls("time").unique(sample.rows.columns, keep="first", maintain_order=True)  # saved twice
    if tag is not None and len(rows):  # one tag's rows are a wide table
        rows = rows.filter(pl.col(str(tag)) == pl.col(str(tag)).drop_nulls().mode().min())
    early = rows.filter(_TIME.is_in(_TIME.head(FIRST_TIMES).implode()))  # these are complete, whatever the order
    if found := _sharing_times(sample, early, named, labels) or _sharing_times(sample, rows, named, labels):
        return sorted(named + found)
    if named or len(rows) < _FEWEST_ROWS:
        return named
    for at in sorted(likely, key=sample.is_numeric)[:_MOST_CANDIDATES]:
        if _listed_in_turn(rows, at) or _reporting_in_turn(sample, rows.filter(pl.col("index") < sample.head_rows), at):
            return [at]
    return []


def _sharing_times(sample: Sample, rows: pl.DataFrame, named: list[int], labels: list[int]) -> list[int]:
    """Where times repeat, the columns that make the rows distinct, with much the same labels at each time."""
    keys = ["time", *map(str, named)]
    repeats = len(rows) - rows.n_unique(keys)
    if repeats <= 0.2 * len(rows):
        return []
    most = rows.group_by("time").len().select(pl.col("len").max()).item()

    def tells_apart(columns: tuple[int, ...]) -> bool:
        names = list(map(str, columns))
        recur = rows.n_unique(names) <= min(2 * most, len(rows) / 2) or not any(map(sample.is_numeric, columns))
        left = len(rows) - rows.n_unique(keys + names)
        return recur and left <= 0.05 * repeats and 1 < rows.n_unique(names) <= sample.head_rows / 2 + most

    by_size = ([each for each in combinations(labels, size) if tells_apart(each)] for size in (1, 2, 3))
    choices = next(filter(None, by_size), [])
    choices = [each for each in choices if sample.distinct(each) < len(sample.rows)]
    if not choices:
        return []
    best = list(choices[0])
    for other in choices[1:]:
        as_likely = not any(map(sample.is_numeric, other)) or any(map(sample.is_numeric, best))
        if as_likely and sample.distinct(other) == sample.distinct(best) < sample.distinct([*best, *other]):
            raise _ask(sample, best, f"or else {sample.option('device', *other)}")
    for at in best:
        if sample.is_numeric(at) and not sample.is_named_as_id(at):
            days = not (rows["time"] % _DAY != 0).any() and sample.numbers(at).is_between(0, 24).all()
            # Rows of one smooth series are closer to their neighbours in time than to the last with the same number.
            if (days and sample.cells[at].n_unique() > 6) or _step(rows, at, across_times=True) < 0.7:
                raise _ask(sample, best, "or --device-column none. If it is part of the time, add it to --time-column")
    return best


def _listed_in_turn(rows: pl.DataFrame, at: int) -> bool:
    """Whether each label has one run of rows, and the runs cover the same period."""
    runs = rows.drop_nulls(str(at)).group_by(pl.col(str(at)).rle_id()).agg(span=_TIME.max() - _TIME.min())
    whole = rows.select(_TIME.max() - _TIME.min()).item()
    few = len(runs) <= min(rows[str(at)].n_unique(), len(rows) / 3)
    return bool(few and runs["span"].cast(pl.Float64).sum() > 1.5 * whole)


def _reporting_in_turn(sample: Sample, rows: pl.DataFrame, at: int) -> bool:
    """Whether devices with clocks of their own take turns. A state, unlike a device, lasts for many rows."""
    label, rows = pl.col(str(at)), rows.drop_nulls(str(at)).sort("time", maintain_order=True)
    count = rows[str(at)].n_unique()
    if not 1 < count <= len(rows) / 5 or rows.select((label != label.shift()).mean()).item() < 1 / 4:
        return False
    rows = rows.with_columns(turn=pl.int_range(pl.len()))
    regular = any(_is_regular(rows, label, pl.col(name).diff().over(label)) for name in ("time", "turn"))
    # Shifts and weekdays also take turns, but slowly. Polled devices come in a burst, and then a pause.
    polled = regular and rows.select(_TIME.diff().over(label).median() < _DAY).item()
    bursts = polled and rows.select(_TIME.diff().mean() > 2 * _TIME.diff().median()).item()
    unlike = _step(rows, at, across_times=False) > 2
    text, hinted = not sample.is_numeric(at), sample.is_named_as_id(at)
    if polled and (unlike or bursts) and (text or hinted):
        return True
    if hinted or bursts or (polled and unlike) or (text and (polled or unlike)):
        raise _ask(sample, [at], _OR_NONE)
    if not text and _numbers_devices(rows.with_columns(number=sample.numbers(at).gather(rows["index"])), unlike):
        raise _ask(sample, [at], _OR_NONE)
    return False


def _numbers_devices(rows: pl.DataFrame, unlike: bool) -> bool:
    """Whether a column may number devices that report when they please. `unlike` says that values jump with it.

    A measurement or a state has values that are rare, or stays near its last value. Any other column needs three of
    four signs, as each is common on its own.
    """
    number, gaps = pl.col("number"), _TIME.diff().drop_nulls()
    counts = rows["number"].unique_counts().to_numpy()
    if counts.max() > 20 * counts.min() or (rows.select(pl.corr(number, number.shift())).item() or 0) > 0.3:
        return False
    few, even = len(counts) <= _MOST_CANDIDATES, counts.max() <= 3 * counts.min()
    irregular = rows.select(((gaps / gaps.median() - 1).abs() < 0.5).mean() < 0.8).item()
    return bool(sum([few, even, irregular, unlike]) >= 3)


def _is_regular(rows: pl.DataFrame, label: pl.Expr, gaps: pl.Expr) -> bool:
    usual = ((pl.col("gap") / pl.col("gap").median() - 1).abs() < 0.5).mean()
    return bool(rows.select(label, gap=gaps).group_by(label).agg(usual).select(pl.col("gap").mean() > 0.8).item())


def _step(rows: pl.DataFrame, at: int, across_times: bool) -> float:
    """How far values usually move from one label to the next, over how far they move within a label."""
    label, values = pl.col(str(at)), pl.col(r"^value \d+$").exclude(f"value {at}")
    changes = (label != label.shift()) & ((_TIME.diff() != 0) | (not across_times))
    ratio = values.diff().abs().filter(changes).median() / values.diff().over(label).abs().median()
    ratios = pl.Series(rows.sort("time", maintain_order=True).select(ratio).to_numpy().ravel(), dtype=pl.Float64)
    middle = ratios.drop_nans().median()
    return middle if isinstance(middle, float) else 1.0


def _ask(sample: Sample, columns: list[int], otherwise: str) -> UserError:
    return UserError(
        f"In {sample.source}, {sample.heading(*columns)} may name devices, but the rows do not make that certain. "
        f"Set {sample.option('device', *columns)}, {otherwise}."
    )
