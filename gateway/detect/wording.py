"""The sentence and the severity that go with each kind of alarm."""

from gateway.detect.alarms import Channel, Event, Severity
from gateway.detect.findings import Kind, Reason

SEVERITY: dict[Kind, Severity] = {"residual": "warning", "silent": "warning"}


def raised(device: str, channels: tuple[Channel, ...]) -> str:
    first = channels[0]
    return f"{device}: {first.name} reads {first.observed:.5g} where the other channels imply {first.expected:.5g}."


def silent(device: str, seconds: float) -> str:
    span = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
    return f"{device} has sent nothing for {span}."


def cleared(event: Event, reason: Reason) -> str:
    subject = f"{event.device}: {event.channels[0].name}" if event.channels else event.device
    if reason == "rebaselined":
        return f"{subject} has not recovered, but is now judged against a new baseline."
    return f"{subject} is reporting again." if event.kind == "silent" else f"{subject} is back to normal."
