"""The service's own condition. The service sets it, and the status topic and the HTTP port report it."""

import time
from dataclasses import dataclass, field

_STUCK = 60  # seconds without a heartbeat


@dataclass(frozen=True)
class ServiceHealth:
    """Of one entry of `notify`."""

    name: str
    problem: str | None
    waiting: int  # raises and clears
    sent: int  # messages
    failures: int  # attempts


@dataclass
class Health:
    condition: str = "starting"
    message: str = "Starting."
    ready: bool = False  # subscribed, and able to store readings
    heartbeat: float = field(default_factory=time.monotonic)  # when the service last set these
    notices: list[str] = field(default_factory=list)  # such as a new sensor, or settings that need a restart
    url: str | None = None  # of the live page
    notifications: list[ServiceHealth] = field(default_factory=list)

    @property
    def alive(self) -> bool:
        return time.monotonic() - self.heartbeat < _STUCK

    @property
    def verdict(self) -> tuple[str, str]:
        """The condition and its message. A service that has hung cannot say so itself."""
        return (self.condition, self.message) if self.alive else ("stuck", "The service has stopped making progress.")
