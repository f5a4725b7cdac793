"""The sentence and the severity that go with each kind of alarm."""

import math

from gateway.detect.alarms import Channel, Event
from gateway.detect.findings import Kind, Reason, Severity, Size
from gateway.detect.settings import Rule

SEVERITY: dict[Kind, Severity] = {
    "bias": "warning",
    "spike": "advisory",
    "stuck": "warning",
    "noise": "warning",
    "process": "critical",
    "missing": "warning",
    "silent": "warning",
    "drift": "advisory",
    "novel": "advisory",
    "residual": "warning",
    "distance": "warning",
    "rule": "warning",
}

# `first` is the most suspect channel, with its `observed` and `expected` values; `all` lists every one.
_RAISED: dict[Kind, str] = {
    "bias": "{first} reads {observed} where the other channels imply {expected}",
    "spike": "{first} leapt to {observed} for a moment, where the other channels imply {expected}",
    "stuck": "{first} is stuck at {observed}",
    "noise": "{first} has become noisy, and reads {observed} where the other channels imply {expected}",
    "process": "the channels no longer move together as they did, most of all {all}",
    "missing": "{first} has stopped giving values",
    "novel": "it is running as it never has, so small faults can go unseen until that is learned",
    "drift": "{first} stays far outside its range in training, and reads {observed} where that ended at {expected}",
    "residual": "Q is over its limit; {first} reads {observed} where the other channels imply {expected}",
    "distance": "T² is over its limit; {first} reads {observed} against a mean of {expected} in training",
}
_RAISED_TOGETHER: dict[Kind, str] = {
    "bias": "{all} disagree, and either may be wrong; {first} reads {observed} where the others imply {expected}",
    "noise": "{all} scatter against each other, and either may be noisy",
    "spike": "{all} disagreed for a moment; {first} read {observed} where the others imply {expected}",
    "stuck": "{all} are repeating the same values",
    "missing": "{all} have stopped giving values",
}
_LISTED = 4


def raised(device: str, kind: Kind, channels: tuple[Channel, ...], worse: bool = False) -> str:
    if kind == "novel":
        return f"{device}: {_RAISED[kind]}."
    first = channels[0]
    sentence = _RAISED_TOGETHER.get(kind, _RAISED[kind]) if len(channels) > 1 else _RAISED[kind]
    digits = _digits(first.observed, first.expected)
    numbers = {key: _number(getattr(first, key), digits, first.unit) for key in ("observed", "expected")}
    text = sentence.format(first=first.name, all=_listed(channels), **numbers)
    return f"{device}: {text}.{' It is getting worse.' if worse else ''}"


def sized(size: Size, unit: str | None) -> str:
    """Such as "9.6 °C above expected, rising 0.8 a day"."""
    text = f"{_rough(size.deviation)}{f' {unit}' if unit else ''} {'below' if size.deviation < 0 else 'above'} expected"
    if size.per_day:
        text += f", {'falling' if size.per_day < 0 else 'rising'} {_rough(size.per_day)} a day"
    return text


def breached(device: str, rule: Rule, levels: list[Channel]) -> str:
    values = ", ".join(f"{each.name} reads {_number(each.observed, 5, each.unit)}" for each in levels[:_LISTED])
    what = rule.message or f"the rule '{rule.when}' {f'has held for {rule.duration}' if rule.seconds else 'holds'}"
    return f"{device}: {what.rstrip('.')}{f' ({values})' if values else ''}."


def silent(device: str, seconds: float) -> str:
    span = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
    return f"{device} has sent nothing for {span}."


def cleared(event: Event, reason: Reason, watched: bool = True) -> str:
    """It is no longer `watched` if its device has been forgotten, or the model has lost its channel."""
    if event.kind == "silent":
        return f"{event.device} is {'reporting again' if reason == 'recovered' else 'no longer watched'}."
    if event.kind == "rule":
        what = event.message.removeprefix(f"{event.device}: ").removesuffix(".")
        for channel in event.channels:  # the values are those of the raise, and would read as if they still held
            what = what.partition(f" ({channel.name} reads ")[0]
        return f'{event.device}: "{what}" {"is over" if reason == "recovered" else "is no longer watched"}.'
    if event.kind == "novel":
        return f"{event.device}: its way of running is familiar again, so it is fully monitored."
    whole = event.kind in ("process", "residual", "distance")
    subject = event.device if whole else f"{event.device}: {_listed(event.channels)}"
    be, have = ("is", "has") if whole or len(event.channels) == 1 else ("are", "have")
    if reason == "rebaselined":
        now = "now judged against a new baseline" if watched else "no longer watched"
        return f"{subject} {have} not recovered, but {be} {now}."
    return f"{subject} {be} back to normal."


def _listed(channels: tuple[Channel, ...]) -> str:
    names = [channel.name for channel in channels]
    if len(names) > _LISTED:
        names[_LISTED - 1 :] = [f"{len(names) - _LISTED + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def _digits(observed: float | None, expected: float | None) -> int:
    """Enough to show two digits of the difference, however large the values are."""
    if not (observed and expected) or observed == expected or not math.isfinite(observed - expected):
        return 5
    return min(max(math.floor(math.log10(abs(observed))) - math.floor(math.log10(abs(observed - expected))) + 2, 4), 17)


def _number(value: float | None, digits: int, unit: str | None) -> str:
    if value is None or value != value:
        return "nothing"
    text = f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"
    return f"{text} {unit}" if unit else text


def _rough(value: float) -> str:
    """The magnitude, to two digits."""
    return f"{float(f'{abs(value):.2g}'):,g}"
