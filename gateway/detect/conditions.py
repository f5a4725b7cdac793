"""The one grammar of conditions, for rules and for `running`.

    condition   any: all ("or" all)*       all: test ("and" test)*
    test        "not" test | "(" condition ")" | NAME | sum ("<" | "<=" | ">" | ">=") sum
                | NAME ("==" | "!=") (NUMBER | TEXT | "true" | "false")
    sum         (NAME | NUMBER) (("+" | "-") (NAME | NUMBER))*

A name may have spaces and a unit, as in `Speed (rpm)`; any other goes between backticks. A truth has three values,
since a sensor can be missing: `and` takes the least and `or` the greatest (Kleene's logic).
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from gateway.errors import UserError
from gateway.fields import coded

NO, UNKNOWN, YES = range(3)
LONGEST = 500  # characters
_DEEPEST = 20  # brackets and `not`s

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SIGN = r"(?:(?i:and|or|not)(?![^\s(])|[-+*/&|]+(?!\S))"
_WORD = rf"(?!{_SIGN})[^\s()<>=!`\"']+"
_TOKEN = re.compile(
    rf"""\s*(?:`(?P<name>[^`]+)`|(?P<text>"[^"]*"|'[^']*')|(?P<sign>[<>=!]=?|[()]|{_SIGN})"""
    rf"""|(?P<words>{_WORD}(?:\s*\([^()<>=]*\)|\s+{_WORD})*))"""
)
_PLAIN = re.compile(rf"\s*(.+?)\s*([<>]=?\s*{_NUMBER})\s*")
COMPARE: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_OPPOSITE = {"<": ">=", ">=": "<", ">": "<=", "<=": ">", "==": "!=", "!=": "=="}


@dataclass(frozen=True)
class Comparison:
    """The sum of some values, each with its sign, against a limit."""

    parts: tuple[tuple[str, float], ...]
    operator: str
    limit: float

    @property
    def of_state(self) -> bool:
        """Whether it asks for a state, such as on or off, and not for a level."""
        return self.operator in ("==", "!=")

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.parts]

    @property
    def subject(self) -> str:
        """Such as "outlet - inlet"."""
        return " ".join(f"{'+' if sign > 0 else '-'} {name}" for name, sign in self.parts).removeprefix("+ ")


@dataclass(frozen=True)
class _Group:
    join: np.ufunc
    members: "tuple[_Group | int, ...]"  # a number stands for that comparison


@dataclass(frozen=True)
class Formula:
    """A parsed condition. Each `not` has been worked into its comparisons."""

    comparisons: tuple[Comparison, ...]
    _tree: _Group | int

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.comparisons for name in each.names))

    @property
    def levels(self) -> list[str]:
        """The names that it compares with < or >."""
        return [name for each in self.comparisons if not each.of_state for name in each.names]

    def truth(self, truths: Sequence[Any]) -> Any:
        """From that of each comparison, for one reading or an array of them."""

        def of(node: _Group | int) -> Any:
            return truths[node] if isinstance(node, int) else reduce(node.join, map(of, node.members))

        return of(self._tree)

    def renamed(self, name_of: Callable[[str], str]) -> Self:
        renamed = (
            replace(each, parts=tuple((name_of(n), sign) for n, sign in each.parts)) for each in self.comparisons
        )
        return replace(self, comparisons=tuple(renamed))


def parse_condition(text: str, channels: Sequence[str] = ()) -> Formula:
    """A lone comparison of one of the `channels` with a number needs no backticks, whatever the name is like."""
    plain = _PLAIN.fullmatch(text) if len(text) <= LONGEST else None
    try:
        return _Parser(f"`{plain[1]}` {plain[2]}" if plain and plain[1] in channels else text).formula()
    except ValueError as error:
        raise UserError(
            f"Cannot read the condition {text!r:.200}: {error}. Write it like 'speed > 100' or "
            """'mode == "auto" and flow < 5'."""
        ) from None


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > LONGEST:
            raise ValueError(f"it is longer than {LONGEST} characters")
        self._tokens: list[tuple[str, str]] = []  # the kind and the text of each, last first
        self._comparisons: list[Comparison] = []
        at = 0
        while text[at:].strip():
            if not (match := _TOKEN.match(text, at)):
                raise ValueError("a quote is not closed")
            self._tokens.insert(0, _classified(match.lastgroup or "", match[match.lastgroup or 0]))
            at = match.end()

    def formula(self) -> Formula:
        tree = self._any(False, 0)
        if self._tokens:
            raise ValueError(f"{self._tokens[-1][1]!r} is out of place")
        return Formula(tuple(self._comparisons), tree)

    def _any(self, negated: bool, depth: int) -> _Group | int:
        members = [self._all(negated, depth)]
        while self._sign("or"):
            members.append(self._all(negated, depth))
        return _Group(np.minimum if negated else np.maximum, tuple(members))

    def _all(self, negated: bool, depth: int) -> _Group | int:
        members = [self._test(negated, depth)]
        while self._sign("and"):
            members.append(self._test(negated, depth))
        return _Group(np.maximum if negated else np.minimum, tuple(members))

    def _test(self, negated: bool, depth: int) -> _Group | int:
        if depth > _DEEPEST:
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
        if self._sign("not"):
            return self._test(not negated, depth + 1)
        if self._sign("("):
            inner = self._any(negated, depth + 1)
            if not self._sign(")"):
                raise ValueError("a bracket is not closed")
            return inner
        found = self._comparison()
        self._comparisons.append(replace(found, operator=_OPPOSITE[found.operator]) if negated else found)
        return len(self._comparisons) - 1

    def _comparison(self) -> Comparison:
        parts, constant = self._sum()
        if operator := self._sign("<", "<=", ">", ">="):
            right, limit = self._sum()
            if parts:
                return Comparison((*parts, *((name, -sign) for name, sign in right)), operator, limit - constant)
            if right:  # as in 70 < temp
                return Comparison(tuple(right), operator.translate(str.maketrans("<>", "><")), constant - limit)
        if constant or [sign for _, sign in parts] != [1]:
            raise ValueError("each test needs a name, and a sum needs < or >")
        if not (operator := self._sign("==", "!=")):
            return Comparison(tuple(parts), "!=", 0.0)
        kind, text = self._tokens.pop() if self._tokens else ("", "")
        if kind not in ("number", "text") or math.isnan(value := coded(text)):
            raise ValueError(f"{operator} takes a number, true, false or a text in quotes")
        return Comparison(tuple(parts), operator, value)

    def _sum(self) -> tuple[list[tuple[str, float]], float]:
        parts, constant, sign = [], 0.0, "+"
        while sign:
            kind, text = self._tokens.pop() if self._tokens else ("", "the end")
            if kind == "name":
                parts.append((text, float(f"{sign}1")))
            elif kind == "number":
                constant += float(f"{sign}1") * float(text)
            else:
                raise ValueError(f"a name or a number is missing before {text}")
            sign = self._sign("+", "-")
        return parts, constant

    def _sign(self, *signs: str) -> str:
        """Takes the next token if it is one of these."""
        if self._tokens and self._tokens[-1][0] == "sign" and self._tokens[-1][1] in signs:
            return self._tokens.pop()[1]
        return ""


def _classified(kind: str, text: str) -> tuple[str, str]:
    if kind != "words":
        return kind, text[1:-1] if kind == "text" else text.lower() if kind == "sign" else text
    if re.fullmatch(_NUMBER, text) and math.isfinite(float(text)):
        return "number", text
    # Taken for a name, `70 °C` or `4,5` would make a rule that never holds.
    if re.match(r"[-+.]?\d", text):
        raise ValueError(f"{text!r} is no number; leave out units, use a decimal point, or put a name in backticks")
    return "text" if text.lower() in ("true", "false") else "name", text
