"""What the words in a date mean, in any language: the month, a.m. or p.m., and the zone. dateparser knows them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Literal

CLOCK_MARK = "\0"  # stands where the time of day was
_MOST_UNREAD = 10  # wordings that no language reads; each takes a third of a second to rule out
_MOST_WORDINGS = 1000  # 12 months, 7 weekdays, a.m. and p.m., and summer time make 336
# Any other word this short means too many things: SA is Saturday in English, and a.m. in Vietnamese.
_SHORT_WORD = re.compile(r"(?i)(?<![^\W\d])(?!am|pm|st|nd|rd|th|at)[^\W\d]{1,2}(?![^\W\d])")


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
        self._meanings: dict[str, Meaning] = {}
        self._unread: set[str] = set()
        self.language = language or "en"

    def learn(self, dates: Sequence[str]) -> None:
        """`dates` has the commonest first, so that a stray row does not choose the language."""
        new = [each for each in dict.fromkeys(map(_wording, dates)) if each not in self._unread]
        new = [each for each in new if each not in self._meanings][: _MOST_WORDINGS - len(self._meanings)]
        known = list(self._meanings)
        if new and not all(self._is_plain(each) for each in new):
            from dateparser.data import language_order  # slow to load

            languages = [self._stated] if self._stated else list(language_order)
            for each in [*known, *new]:
                hopeful = each in self._meanings or len(self._unread) < _MOST_UNREAD
                if hopeful and (fitting := [language for language in languages if _ask(each, language)]):
                    languages = fitting
                elif hopeful:
                    self._unread.add(each)
            # Of those that fit, one that sees a.m. or p.m. in a word beats one that skips the word.
            self.language = max(languages, key=lambda language: _sees_halves([*known, *new[:2]], language))
        if any(_ask(each, self.language) != self._meanings[each] for each in known):
            raise MixedLanguagesError
        self._meanings |= {
            each: meaning for each in new if each not in self._unread and (meaning := _ask(each, self.language))
        }

    def meaning(self, date: str) -> Meaning | None:
        return self._meanings.get(_wording(date))

    def _is_plain(self, wording: str) -> bool:
        """Whether the other languages need not be loaded, which takes a second."""
        return (self.language != "en" or not _SHORT_WORD.search(wording)) and bool(_ask(wording, self.language))


def offset_of(letters: str) -> timedelta | None:
    """That of a zone such as EST or MESZ."""
    meaning = _ask(f"2024-11-11 {CLOCK_MARK} {letters}", "en")
    return meaning.offset if meaning else None


def _wording(date: str) -> str:
    """With numbers that make a date in any order. `p. m.` is closed up, or dateparser would not know it."""
    numbered = re.sub(r"\d+", lambda digits: "2024" if len(digits[0]) == 4 else "11", date)
    return re.sub(r"(?i)\b([ap])\.\s?m\b\.?", r"\1m", numbered)


def _sees_halves(wordings: Sequence[str], language: str) -> bool:
    return any(meaning.half for each in wordings if (meaning := _ask(each, language)))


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
