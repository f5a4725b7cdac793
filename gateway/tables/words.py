"""What the words in a date mean, in any language: the month, a.m. or p.m., and the zone. dateparser knows them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import chain
from typing import Literal

CLOCK_MARK = "\0"  # stands where the time of day was
_MOST_UNREAD = 10  # wordings that no language reads; each takes a while to rule out
_MOST_WORDINGS = 1000  # 12 months, 7 weekdays, a.m. and p.m., and summer time make 336
_TWO_LETTERS_AFTER_CLOCK = re.compile(CLOCK_MARK + r" ?[^\W\d]{2}\b")


@dataclass(frozen=True)
class Meaning:
    month: int | None = None  # if a word names it
    half: Literal["am", "pm"] | None = None
    offset: timedelta | None = None  # from UTC


class MixedLanguagesError(Exception):
    """A later date shows that the earlier ones were read in the wrong language."""


class Words:
    """Reads one column's dates in one language: the commonest that knows all of their words.

    dateparser takes a millisecond a call, so it is asked once for each wording, which is a date without its numbers.
    """

    def __init__(self, language: str | None) -> None:
        self._stated = language
        self._meanings: dict[str, Meaning | None] = {}
        self._unread: set[str] = set()
        self.language = language or "en"

    def learn(self, dates: Sequence[str]) -> None:
        """`dates` has the commonest first, so that a stray row does not choose the language."""
        earlier = dict(self._meanings)
        for wording in dict.fromkeys(map(_wording, dates)):
            if wording in self._meanings or wording in self._unread or len(self._meanings) >= _MOST_WORDINGS:
                continue
            if language := self._language_with(wording):
                self.language = language
                self._meanings = {each: _ask(each, language) for each in (*self._meanings, wording)}
            else:
                self._unread.add(wording)
        if any(self._meanings[each] != meaning for each, meaning in earlier.items()):
            raise MixedLanguagesError

    def meaning(self, date: str) -> Meaning | None:
        return self._meanings.get(_wording(date))

    def _language_with(self, wording: str) -> str | None:
        """A language that reads this wording and all before it."""
        from dateparser.data import language_order  # slow to load

        settled = self._stated or len(self._unread) >= _MOST_UNREAD
        languages = [self.language, *(() if settled else language_order)]
        fitting = (each for each in languages if all(_ask(text, each) for text in (wording, *self._meanings)))
        first = next(fitting, None)
        if first and not self._meanings and _TWO_LETTERS_AFTER_CLOCK.search(wording):
            # There, SA is the Vietnamese for a.m., and not the English for Saturday.
            halved = (each for each in chain([first], fitting) if (found := _ask(wording, each)) and found.half)
            return next(halved, first)
        return first


def offset_of(letters: str) -> timedelta | None:
    """That of a zone such as EST or MESZ."""
    meaning = _ask(f"2024-11-11 {CLOCK_MARK} {letters}", "en")
    return meaning.offset if meaning else None


def _wording(date: str) -> str:
    """With numbers that make a date in any order. `p. m.` is closed up, or dateparser would not know it."""
    numbered = re.sub(r"\d+", lambda digits: "2024" if len(digits[0]) == 4 else "11", date)
    return re.sub(r"(?i)\b([ap])\.\s?m\b\.?", r"\1m", numbered)


@lru_cache(10_000)
def _ask(wording: str, language: str) -> Meaning | None:
    with suppress(ValueError, OverflowError):
        # Only p.m. moves one o'clock, and only a.m. moves twelve o'clock.
        if (one := _parse(wording, "1:05:00", language)) and (twelve := _parse(wording, "12:05:00", language)):
            named = len(re.findall(r"\d+", wording)) < 3
            half: Literal["am", "pm"] | None = "pm" if one.hour == 13 else "am" if twelve.hour == 0 else None
            if one.day == 11 and one.year in (2011, 2024) and (named or one.month == 11):
                return Meaning(one.month if named else None, half if CLOCK_MARK in wording else None, one.utcoffset())
    return None


def _parse(wording: str, clock: str, language: str) -> datetime | None:
    from dateparser.date import DateDataParser  # slow to load

    # Accents are ignored only if they must be, as some months differ in nothing else.
    for normalize in (False, True):
        parser = DateDataParser(
            [language], settings={"PARSERS": ["absolute-time"], "STRICT_PARSING": True, "NORMALIZE": normalize}
        )
        if moment := parser.get_date_data(wording.replace(CLOCK_MARK, f" {clock} ")).date_obj:
            return moment
    return None
