"""Dates and times written as text. Polars reads the time of day in each row, and Python each distinct date once."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import polars as pl

from gateway.errors import UserError
from gateway.records import EPOCH, SECOND
from gateway.tables.numbers import tidy
from gateway.tables.words import CLOCK_MARK, Meaning, MixedLanguagesError, Words, offset_of

CLOCK = re.compile(
    r"(?:[^\x00-\x7f]{1,4} ?)?\d\d?(?::\d\d|[h時时시] ?\d\d|\.\d\d\.\d\d(?!\d))\D{0,2}[\d:.,]*(?:\D.{0,20})?"
)
_DAY_FIRST = r"\d{1,4}(?:[-/. ]+|[^\W\d] ?)(?:\d\d?|[^\W\d][^\d]{1,16}?\d?\d?)(?:[-/., ]+|[^\W\d] ?)\d{1,4}"
_MONTH_FIRST = r"(?:\d{4}\.? )?[^\W\d]{3,12}[-/. ]+\d\d?(?:\w\w)?(?:[-/., ]+\d{2,4}|\.)"
_DATED = re.compile(rf"(?:[^\W\d]{{2,12}}\.?,? )?(?:{_DAY_FIRST}|{_MONTH_FIRST})(?: ?[^\W\d])?\.?")
_STAMP = (
    r"^(?P<before>|.*?[^\d+])(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,:](?P<fraction>\d+))?)?"
    r"(?P<after>[^\d:].*)?$"
)
# A time of day with no colon, as in 08.00.00, 08h00 or 8時00分, is known by its place after a date.
_OTHER_CLOCK = (
    r"^(\d{4}-\d\d-\d\d-|\D*\d+\D+\d.*?[\sT_日])"
    r"(\d\d?)(?:[.h-]|[時时시] ?)(\d\d)[分분]?(?:[.m-]? ?(\d\d)[s秒초]?)?([.,]\d+)?(\D*)$"
)
_COMPACT = r"^(20\d\d)([01]\d)([0-3]\d)[T _]?(?:([01]\d|2[0-4])(?::?([0-5]\d):?([0-5]\d)?)?(Z)?)?$"
_HOUR_ONLY = r"^(\d+\D+\d+\D+\d+[\sT_日] ?\d\d?)(?:[時时시h]|( ?[AaPp][Mm]))?$"
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+])(1[0-4]|0?\d)(?::?([0-5]\d))?(?!\d)|(?<![A-Za-z])(?:UTC|GMT|Z)\b", re.I)
ZONE_NAME = re.compile(r"\b[A-Z][A-Za-z]+(?:/[A-Z][\w+-]+)+")
_ZONE_LETTERS = re.compile(r"(?<![A-Za-z])[A-Z]{1,4}[TZK](?![A-Za-z])")
# CST is Chicago's and China's, IST is India's and Ireland's, and ET does not say whether it is summer.
_SHARED_LETTERS = ("AST", "CST", "GST", "IST", "SST", "ET", "CT", "MT", "PT")
_LONGEST = 80  # characters; longer text is no date

# Each is parsed natively, ten times as fast as the general way; the flag says whether it names its zone.
_QUICK = {
    "%Y-%m-%dT%H:%M:%SZ": True,
    "%Y-%m-%d %H:%M:%S": False,
    "%Y-%m-%dT%H:%M:%S": False,
    "%+": True,
    "%Y-%m-%d %H:%M:%S%.f": False,
}


@dataclass(frozen=True)
class _Date:
    """All of a cell but its time of day."""

    text: str
    numbers: list[str]
    offset: timedelta | None  # if it is written in numbers
    worded: bool


def is_dated(cell: str) -> bool:
    """Whether a cell has the look of a date, in whatever language."""
    if len(cell) > _LONGEST:
        return False
    with_colon = re.sub(_HOUR_ONLY, r"\1:00\2", re.sub(_OTHER_CLOCK, r"\1\2:\3\6", cell))
    if stamp := re.match(_STAMP, with_colon):
        return len(_split(stamp["before"] + CLOCK_MARK + (stamp["after"] or "")).numbers) in (2, 3)
    return bool(_DATED.fullmatch(cell))


def is_compact(cells: pl.Series) -> bool:
    """Whether a column's dates are like 20260310."""
    return bool(2 * cells.str.contains(_COMPACT).sum() > cells.count())


def zone_in(text: str, stated: tzinfo | None) -> tzinfo | None:
    """The zone that a heading names. Letters give way to a `stated` zone, as CET is often written all year round."""
    text = re.sub(r"(?<=_)[a-z]{1,2}[sde]t$", lambda letters: letters[0].upper(), text.replace("−", "-"))
    if name := ZONE_NAME.search(text):
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name[0])
    if re.search(r"(?i)(UTC|GMT)[ _]?\d\d?(?!\d)", text):
        if stated:
            return None
        raise UserError(f"The heading {text!r} has an offset without its sign. Set --timezone, such as -05:00.")
    if found := next((each for each in _OFFSET.finditer(text) if re.match("(?i)UTC|GMT| ?[-+]..:?..", each[0])), None):
        return timezone(_offset(found))
    for letters in [] if stated else _ZONE_LETTERS.findall(text.replace("_", " ")):
        # Odd offsets are historical. LST once meant Latvia's summer, and now means local standard time.
        if (offset := offset_of(letters)) is not None and not offset % timedelta(minutes=15):
            _refuse_shared(letters, f"The heading {text!r}")
            return timezone(offset)
    return None


class Dates:
    """`everything` yields all of the column again; it is called only if the first dates leave their order open."""

    def __init__(
        self,
        label: str,
        compact: bool,
        zone: tzinfo | None,
        order: str | None,
        language: str | None,
        everything: Callable[[], Iterable[pl.Series]],
    ) -> None:
        self._label, self._compact, self._zone, self._order, self._everything = label, compact, zone, order, everything
        self._words = Words(language)
        self._zones: dict[str, timedelta] = {}  # those that were written in letters

    @property
    def notes(self) -> list[str]:
        notes = [f"Took {letters} as {timezone(offset)}." for letters, offset in self._zones.items()]
        if self._words.language != "en":
            notes.append(f"Read the words in the dates as in --date-language {self._words.language}.")
        return notes

    def read(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Microseconds since the epoch, and which of them are local times."""
        cells = tidy(cells)
        for form, zoned in _QUICK.items() if cells.str.contains(r"^\d{4}-").all() else ():
            with suppress(pl.exceptions.PolarsError):
                cells.head(10).str.to_datetime(form)
                times = cells.str.to_datetime(form, time_unit="us", cache=False).dt.epoch("us")
                return times, pl.repeat(not zoned, len(cells), eager=True)
        parts = self._parts(cells)
        parts = parts.join(self._calendar(parts["date"]), on="date", how="left", maintain_order="left")

        def number(name: str) -> pl.Expr:
            return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

        half, hour = pl.col("half"), number("hour")
        hour = pl.when(half.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
        minutes = (pl.col("day") * 24 + pl.when(hour <= 24).then(hour)) * 60 + number("minute")
        fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False).fill_null(0)
        time = (minutes * 60 + number("second") - number("offset")) * SECOND + fraction
        result = parts.select(time=time, local=pl.col("offset").is_null())
        return result["time"], result["local"]

    def _parts(self, cells: pl.Series) -> pl.DataFrame:
        """The numbers of the time of day, and as `date` the rest of the cell."""
        if self._compact:
            cells = cells.str.replace(_COMPACT, "${1}-${2}-${3} ${4}:${5}:${6}${7}").str.replace("[ :]+(Z?)$", "${1}")
        if not cells.str.contains(":", literal=True).all():
            cells = cells.str.replace(_OTHER_CLOCK, "${1}${2}:${3}:${4}${5}${6}").str.replace(r":(\D*)$", "${1}")
            cells = cells.str.replace(_HOUR_ONLY, "${1}:00${2}")
        parts = cells.str.extract_groups(_STAMP).struct.unnest()
        return parts.with_columns(date=(pl.col("before") + CLOCK_MARK + pl.col("after").fill_null("")).fill_null(cells))

    def _calendar(self, texts: pl.Series) -> pl.DataFrame:
        """For each distinct date, its day since the epoch, its half of the day and its seconds ahead of UTC."""
        dates = _distinct(texts)
        try:
            self._words.learn([each.text for each in dates.values() if each.worded])
        except MixedLanguagesError:
            raise UserError(
                f"{self._label} has dates whose words fit more than one language. Name it, as in --date-language de."
            ) from None
        meanings = {key: self._words.meaning(each.text) if each.worded else Meaning() for key, each in dates.items()}
        self._settle_order([each for key, each in dates.items() if meanings[key]])
        rows = []
        for key, each in dates.items():
            if meaning := meanings[key]:
                day = _day(each.numbers, meaning.month, self._order)
                if day is None and _is_unsure(each):
                    raise UserError(
                        f"{self._label} has {_shown(each)!r}, which is no date in the order {self._order}. "
                        "Check --date-order, and that all dates are written one way."
                    )
                offset = self._in_letters(each.text, meaning.offset) if each.offset is None else each.offset
                rows.append((key, day, meaning.half, None if offset is None else int(offset.total_seconds())))
        schema = {"date": pl.String, "day": pl.Int64, "half": pl.String, "offset": pl.Int64}
        return pl.DataFrame(rows, schema, orient="row")

    def _in_letters(self, text: str, offset: timedelta | None) -> timedelta | None:
        """The offset that a zone's letters stand for; None for a local time."""
        if offset is None or not (found := _ZONE_LETTERS.findall(text)):
            return offset
        letters = found[-1]
        seasons = [datetime.now(UTC).replace(month=month, day=1).astimezone(self._zone or UTC) for month in (1, 7)]
        if own := [each.utcoffset() for each in seasons if each.tzname() == letters]:
            return own[0]
        if self._zone and letters in _SHARED_LETTERS:
            return None
        _refuse_shared(letters, self._label)
        return self._zones.setdefault(letters, offset)

    def _settle_order(self, dates: Iterable[_Date]) -> None:
        if self._order or not (unsure := {tuple(each.numbers): each for each in dates if _is_unsure(each)}):
            return
        if len(unsure) == 1 or len(_possible_orders(unsure.values())) != 1:
            for cells in self._everything():
                every = _distinct(self._parts(tidy(cells))["date"]).values()
                unsure |= {tuple(each.numbers): each for each in every if _is_unsure(each)}
        if len(orders := _possible_orders(unsure.values())) != 1:
            problem = "can be read in more than one order" if orders else "do not all follow one order"
            raise UserError(
                f"{self._label} has dates such as {min(map(_shown, unsure.values()))!r} that {problem}. "
                "Set --date-order to dmy (day first), mdy (month first) or ymd."
            )
        self._order = orders[0]


def _distinct(texts: pl.Series) -> dict[str, _Date]:
    """The commonest first."""
    counted = texts.drop_nulls().value_counts().sort("count", "date", descending=True)["date"]
    dates = {text: _split(text) for text in counted if len(text) <= _LONGEST}
    return {text: each for text, each in dates.items() if len(each.numbers) in (2, 3)}


def _split(text: str) -> _Date:
    before, mark, after = re.sub(r"\s", " ", text).partition(CLOCK_MARK)
    after, offset = ZONE_NAME.sub("", after).replace("[]", ""), None
    if (found := _OFFSET.search(after)) and not re.search(r"\d", after[: found.start()]):
        # Words after an offset only name it again, but a year may follow.
        after, offset = after[: found.start()] + re.sub(r"\D+", " ", after[found.end() :]), _offset(found)
    if mark:
        before = re.sub(r"(?<=\d)[Tt_:-]$| [-@] $", " ", before)
    text = re.sub(r"(?<=\d)([A-Za-z]{3})(?=\d)", r" \1 ", before) + mark + after  # 13MAR2026
    return _Date(text, re.findall(r"\d+", text), offset, bool(re.search(r"[^\W\d]", text)))


def _offset(found: re.Match[str]) -> timedelta:
    return int(f"{found[1] or '+'}1") * timedelta(hours=int(found[2] or 0), minutes=int(found[3] or 0))


def _refuse_shared(letters: str, where: str) -> None:
    if letters in _SHARED_LETTERS:
        raise UserError(
            f"{where} names the zone {letters}, which stands for more than one offset. "
            "Set --timezone, such as America/Chicago or Asia/Kolkata."
        )


def _shown(written: _Date) -> str:
    return written.text.replace(CLOCK_MARK, "").strip()


def _day(numbers: Sequence[str], month: int | None, order: str | None) -> int | None:
    """Days since the epoch. `order` applies unless the year is first and has four digits."""
    first, *rest = numbers
    order = "ymd" if len(first) == 4 else order
    with suppress(ValueError, OverflowError):
        if month:
            parts = dict(zip("yd" if order == "ymd" and len(rest[0]) < 4 else "dy", numbers, strict=True))
        elif order == "ymd" and [len(each) for each in rest] == [3]:  # the day of the year
            return (date(int(first), 1, 1) - EPOCH.date()).days + int(rest[0]) - 1
        else:
            parts = dict(zip(order or "", numbers, strict=True))
        year = {2: int(parts["y"]) + (2000 if int(parts["y"]) < 69 else 1900), 4: int(parts["y"])}
        return (date(year.get(len(parts["y"]), 0), month or int(parts["m"]), int(parts["d"])) - EPOCH.date()).days
    return None


def _is_unsure(written: _Date) -> bool:
    """Whether it is a date only once the order of day, month and year is known."""
    numbers = written.numbers
    if len(numbers) != 3 or len(numbers[0]) == 4:
        return False
    return any(_day(numbers, None, order) is not None for order in ("dmy", "mdy", "ymd"))


def _possible_orders(dates: Collection[_Date]) -> list[str]:
    spans = {}
    for order in ("dmy", "mdy", "ymd"):
        days = [day for each in dates if (day := _day(each.numbers, None, order)) is not None]
        if len(days) == len(dates):
            spans[order] = max(days) - min(days)
    if "dmy" in spans and all(re.search(r"\d\. ?\d", each.text) for each in dates):
        spans.pop("mdy", None)  # no country that writes dots puts the month first
    if "ymd" in spans and len(spans) > 1:
        # With the year mistaken for the day, successive days lie years apart.
        if spans["ymd"] < min(span for order, span in spans.items() if order != "ymd"):
            return ["ymd"]
        del spans["ymd"]
    return list(spans)
