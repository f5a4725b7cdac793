"""Turns what has been found on one model's devices into events in the alarm log."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gateway.detect import wording
from gateway.detect.alarms import Alarm, Channel, Event
from gateway.detect.findings import Finding, Reason, Statistic, Suspect
from gateway.detect.rules import Breach
from gateway.fields import is_text
from gateway.records import rfc3339
from gateway.units import units_of


@dataclass(frozen=True, slots=True)
class Moment:
    """The fields of an event that describe when it happened, and not the fault."""

    time: int
    model: str
    q: float | None
    q_limit: float | None

    def fields(self, statistic: Statistic | None) -> dict[str, Any]:
        if statistic and not math.isfinite(statistic.value + statistic.limit + (statistic.seconds or 0)):
            statistic = None  # JSON cannot hold it
        known = {"model": self.model, "q": self.q, "q_limit": self.q_limit}
        return {"time": rfc3339(self.time), **known, "statistic": statistic}


def raised_by_method(
    device: str, finding: Finding, moment: Moment, channels: Sequence[str], units: Mapping[str, str], text: str = ""
) -> Event:
    names = [channels[suspect.channel] for suspect in finding.suspects]
    suspects = tuple(
        Channel(name, suspect.observed, suspect.expected, unit)
        for name, suspect, unit in zip(names, finding.suspects, units_of(names, units), strict=True)
    )
    return Event(
        device=device,
        kind=finding.kind,
        severity="critical" if finding.worse else wording.SEVERITY[finding.kind],
        channels=suspects,
        message=text or wording.raised(device, finding.kind, suspects, finding.worse),
        **moment.fields(finding.statistic),
    )


def raised_by_rule(device: str, breach: Breach, moment: Moment, units: Mapping[str, str]) -> Event:
    rule, levels = breach.check.rule, breach.check.predicate.formula.levels
    channels = tuple(
        Channel(name, None if is_text(value) or math.isnan(value) else value, None, unit)
        for (name, value), unit in zip(breach.values, units_of([name for name, _ in breach.values], units), strict=True)
    )
    return Event(
        device=device,
        kind="rule",
        severity=rule.severity,
        channels=channels,
        message=wording.breached(device, rule, [each for each in channels if each.name in levels]),
        **moment.fields(breach.statistic),
    )


def cleared(raised: Event, reason: Reason, moment: Moment, statistic: Statistic | None, watched: bool) -> Event:
    message = wording.cleared(raised, reason, watched)
    return replace(raised, state="cleared", reason=reason, message=message, **moment.fields(statistic))


def finding_of(alarm: Alarm, channels: Sequence[str]) -> Finding | None:
    """An active alarm as a method for these channels would have raised it. None if its channel is not among them."""
    event = alarm.raised
    suspects = tuple(
        Suspect(channels.index(each.name), *(math.nan if at is None else at for at in (each.observed, each.expected)))
        for each in event.channels
        if each.name in channels
    )
    kind, *rest = alarm.slot.split(":")
    if event.channels and kind != "process":
        of_several = kind in ("stuck", "missing", "residual", "distance")
        if not suspects or not (of_several or event.channels[0].name in channels):
            return None
        # A slot numbers its channel, which another model may have in another place.
        if rest and int(rest[0]) not in [each.channel for each in (suspects if of_several else suspects[:1])]:
            rest[0] = str(suspects[0].channel)
    return Finding(-1, ":".join([kind, *rest]), event.kind, suspects, statistic=event.statistic, worse=alarm.worse)
