"""What a field is for, judged by how its values behave from message to message. Its name only settles doubts."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any

from gateway.names import loose
from gateway.wire.payloads.parts import number
from gateway.wire.payloads.settings import Mapping

# Keys as `loose` spells them.
_DEVICE = ("device", "deviceid", "devicename", "deveui", "asset", "assetid", "machine", "machineid", "serial")
_NAMING = re.compile(r"(?i:^(n|tag|key|path|sensor|node|src)|name|addr|address|(^|[\W_])id)$|[a-z](Id|ID)$")
_QUALITY = ("quality", "q", "qc", "valid")
_SAYS_BAD = re.compile("bad|uncertain|invalid|stale", re.IGNORECASE)
_MOST = 0.8  # the share that counts as nearly all; messages get lost, and clocks jitter
_MOST_FIELDS = 16  # that are compared closely, so that a wide message takes no longer than it must
_MOST_MARKS = 6  # different values of a quality


@dataclass(slots=True)
class FlatRow:
    """A reading or a record, as one flat object."""

    source: Hashable  # its topic, and whatever else is known to tell it from others
    message: int
    fields: dict[str, Any]  # by path
    time: int | None = None

    @property
    def instant(self) -> int:
        return self.message if self.time is None else self.time


def last_key(path: str) -> str:
    return loose(path.rpartition(".")[2])


def is_numeric(value: Any) -> bool:
    return type(value) is not bool and math.isfinite(number(value))


@lru_cache(maxsize=4096)
def naming(path: str) -> int:
    """2 if the key says that it names a device, 1 if it says that it names something, or else 0."""
    return 2 if last_key(path) in _DEVICE else int(bool(_NAMING.search(path.rpartition(".")[2])))


def grouped(rows: Iterable[FlatRow], key: Callable[[FlatRow], Any]) -> dict[Any, list[FlatRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def columns(rows: Iterable[FlatRow]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for row in rows:
        for path, value in row.fields.items():
            found[path].append(value)
    return found


def identifying(rows: Sequence[FlatRow], candidates: Iterable[str], in_doubt: bool) -> list[str]:
    """The fields that tell apart the series which one source mixes. `in_doubt` is the verdict on an unclear one."""
    values, chosen = columns(rows), list[str]()
    labels = [
        path
        for path in candidates
        if 2 * len(values[path]) > len(rows) and all(type(each) in (str, int) for each in values[path])
    ]

    def likelihood(path: str) -> tuple[int, bool, int]:
        """Of two texts, the finer names more series. Of two numbers, the finer is more likely a measurement."""
        is_text = not all(map(is_numeric, values[path]))
        return naming(path), is_text, len(set(values[path])) * (1 if is_text else -1)

    labels = sorted((path for path in labels if len(set(values[path])) > 1), key=likelihood, reverse=True)[
        :_MOST_FIELDS
    ]
    while True:
        streams = grouped(rows, lambda row: (row.source, *map(row.fields.get, chosen))).values()
        longest = sorted(streams, key=len, reverse=True)[:20]
        verdicts = {path: {_tells_apart(stream, path) for stream in longest} for path in labels if path not in chosen}
        found = [path for wanted in [True, None][: 1 + in_doubt] for path in verdicts if wanted in verdicts[path]]
        if not found:
            return chosen
        chosen.append(found[0])


def _tells_apart(rows: list[FlatRow], path: str) -> bool | None:
    """Whether the field's values stand for different series. None if that is plausible, and so is the opposite.

    Series take turns, each at its own steady pace, or report at the same instant. A state changes seldom, and a
    measurement at random.
    """
    rows = [row for row in rows if path in row.fields]
    series = grouped(rows, lambda row: row.fields[path])
    if len(series) < 2 or naming(path) == 2:
        return len(series) >= 2
    instants = grouped(rows, lambda row: row.instant).values()
    together = [[row.fields[path] for row in each] for each in instants if len(each) > 1]
    at_once = 4 * len(together) >= len(instants) and all(len(set(each)) == len(each) for each in together)
    is_text = not all(map(is_numeric, series))
    if 2 * len(series) > len(rows):  # too few come again to judge, unless one message lists them
        return at_once and rows[0].message == rows[1].message and (is_text or naming(path) > 0)
    switches = sum(a.fields[path] != b.fields[path] for a, b in pairwise(rows))
    take_turns = switches >= 2 * len(series) - 1
    if naming(path):
        return at_once or take_turns
    steady = _keep_pace(rows, path)
    if not (steady or (is_text and (at_once or take_turns))) or not _share_channels(series.values(), path):
        return False
    if is_text:
        numbered = 4 * switches >= len(rows) and all(re.search(r"\d", name) for name in map(str, series))
        return at_once or steady or numbered or (None if explained(rows, path) > _MOST else False)
    if not at_once and not any(map(_is_noisy, columns(rows).values())):
        return False
    # A number that cycles may be a step or a heartbeat, but then it would not make uneven times even.
    gaps = sorted(b.instant - a.instant for a, b in pairwise(rows))
    uneven = gaps[-1 - len(gaps) // 8] > 2 * gaps[len(gaps) // 8]
    return at_once or uneven or explained(rows, path) > _MOST or None


def _share_channels(series: Iterable[list[FlatRow]], path: str) -> bool:
    names = Counter(
        key for rows in series for key, each in columns(rows).items() if key != path and is_numeric(each[0])
    )
    return 2 * sum(count > 1 for count in names.values()) > len(names) or not names


def _keep_pace(rows: list[FlatRow], path: str) -> bool:
    """Whether each value comes at even steps from start to end, by the rows' own times or else by their order."""
    for ticks in ([row.instant for row in rows], range(len(rows))):
        by_value: dict[Any, Counter[int]] = defaultdict(Counter)
        for row, tick in zip(rows, ticks, strict=True):
            by_value[row.fields[path]][tick] += 1
        steady = []
        for counts in by_value.values():
            gaps = [b - a for a, b in pairwise(sorted(counts))]
            usual = statistics.median(gaps) if len(gaps) > 1 else 0
            even = sum(abs(gap - usual) <= usual / 4 for gap in gaps) >= _MOST * len(gaps)
            as_many = Counter(counts.values()).most_common(1)[0][1] >= _MOST * len(counts)
            if usual and even and as_many and usual * len(counts) >= _MOST * (max(ticks) - min(ticks)):
                steady.append(counts.total())
        if len(steady) > 1 and sum(steady) >= _MOST * len(rows):
            return True
    return False


def _is_noisy(values: list[Any]) -> bool:
    numbers = [number(each) for each in values if is_numeric(each)]
    return 2 * len(set(numbers)) > len(values) and numbers != sorted(numbers)


def explained(rows: Sequence[FlatRow], path: str | None) -> float:
    """The largest share of a measurement's variance, on a scale of magnitudes, that goes with the field's value.

    With no field, it is the share that goes with the source.
    """
    shares = [0.0]
    noisy = (other for other, values in columns(rows).items() if other != path and _is_noisy(values))
    for other in islice(noisy, _MOST_FIELDS):
        sizes = defaultdict(list)
        for row in rows:
            if is_numeric(value := row.fields.get(other)):
                sizes[row.source if path is None else row.fields.get(path)].append(math.asinh(number(value)))
        total = _squares([size for each in sizes.values() for size in each])
        shares.append(1 - sum(map(_squares, sizes.values())) / total if total else 0)
    return max(shares)


def _squares(values: list[float]) -> float:
    mean = statistics.fmean(values)
    return sum((each - mean) ** 2 for each in values)


def quality(rows: Sequence[FlatRow], measured: Sequence[str]) -> dict[str, Any]:
    """The mapping's `quality` and `good`, if a field says whether those `measured` are good.

    A field called `status` may as well report an alarm, whose values must be kept. So it counts only if its marks
    are the standard ones, or if the values drop out while it has another mark than usual.
    """
    standard = Mapping().good
    for path, values in sorted(columns(rows).items(), key=lambda column: last_key(column[0]) not in _QUALITY):
        if len(set(values)) > _MOST_MARKS or not all(type(each) in (bool, int, str) for each in values):
            continue
        others = [each for each in measured if each != path]
        marks = {
            mark: [row for row in rows if row.fields.get(path) == mark] for mark, _ in Counter(values).most_common()
        }
        good = [mark for mark in marks if not _SAYS_BAD.match(str(mark)) and not _dropped_out(marks[mark], others)]
        if not good:
            continue
        is_named, is_text, of_one = last_key(path) in _QUALITY, type(good[0]) is str, len(others) == 1
        if any(mark is True or (mark in standard and mark != 1) for mark in good) and (is_named or is_text):
            return {"quality": path}
        if is_named and good[0] is False:
            return {"quality": path}  # all that was heard is bad
        if is_named and (of_one or is_text or last_key(path) == "qc"):
            return {"quality": path, "good": good[:1]}
        if len(good) == 1 and len(marks) > 1 and (is_named or of_one or path not in measured):
            return {"quality": path, "good": good}
        if of_one and len(good) == 1 and str(good[0]).lower() == "ok":
            return {"quality": path, "good": good}
    return {}


def _dropped_out(rows: list[FlatRow], measured: Sequence[str]) -> bool:
    values = (number(row.fields.get(path)) for row in rows for path in measured)
    return all(math.isnan(each) or each == 0 or abs(each) in (999, 9999, 32767, 32768, 65535) for each in values)
