"""Shelved devices. Their new alarms are kept back, and published when the time is up if they are still active."""

from gateway.detect.alarms import Event
from gateway.records import rfc3339
from gateway.store.state import Notes


class Shelf:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self.changed: set[str] = set()  # devices

    def shelve(self, device: str, until: int) -> None:
        self._notes.shelves[device] = until
        self.changed.add(device)

    def until(self, device: str) -> str | None:
        return rfc3339(self._notes.shelves[device]) if device in self._notes.shelves else None

    def withholds(self, event: Event) -> bool:
        """A clear goes out if and only if its raise did."""
        if event.state == "cleared":
            return self._notes.withheld.pop(event.id, None) is not None
        if event.device in self._notes.shelves:
            self._notes.withheld[event.id] = event
        return event.id in self._notes.withheld

    def release(self, now: int) -> list[Event]:
        """Ends the shelves whose time is up, and returns the raises to publish after all."""
        notes = self._notes
        ended = {device for device, until in notes.shelves.items() if until <= now}
        for device in ended:
            del notes.shelves[device]
        self.changed |= ended
        return [notes.withheld.pop(event.id) for event in list(notes.withheld.values()) if event.device in ended]
