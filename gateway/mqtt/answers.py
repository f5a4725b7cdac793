"""What a broker says: its verdict on a packet, and the features that it offers."""

from dataclasses import dataclass, replace
from typing import Self

from paho.mqtt.reasoncodes import ReasonCode

from gateway.names import printable

# Reason codes of MQTT 5.
TOO_LARGE = 0x95
TOO_FAST = (0x96, 0x97)  # "Message rate too high", "Quota exceeded"
_NO_RETAIN, _NO_QOS = 0x9A, 0x9B


@dataclass(frozen=True, slots=True)
class Reason:
    """A reason code, with the broker's own words if it gave any."""

    value: int
    name: str
    words: str = ""

    @classmethod
    def of(cls, code: ReasonCode, properties: object) -> Self:
        return cls(code.value, str(code), printable(getattr(properties, "ReasonString", "")[:200]))

    @property
    def is_failure(self) -> bool:
        return self.value >= 0x80

    def __str__(self) -> str:
        return f"{self.name} ({self.words})" if self.words else self.name


@dataclass(frozen=True)
class Offer:
    """The features that a broker may lack. MQTT 3.1.1 has no way to say so."""

    retain: bool = True
    qos: int = 1  # the highest that is used

    def after(self, answer: Reason, properties: object) -> "Offer":
        """What is known after a CONNACK. A refusal names only one feature that the will needed."""
        if not answer.is_failure:
            return Offer(bool(getattr(properties, "RetainAvailable", 1)), min(getattr(properties, "MaximumQoS", 1), 1))
        if answer.value == _NO_RETAIN:
            return replace(self, retain=False)
        return replace(self, qos=0) if answer.value == _NO_QOS else self
