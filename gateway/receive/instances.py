"""Keeping apart the readings of gateways that have the same id, by the instance that each names in its status."""

import json
import sqlite3

from gateway.wire.identity import Identity

MAX_INSTANCES = 10_000  # past this the oldest go
_MOST_STREAMS = 1000  # of one instance; the latest are kept


class Instances:
    """A new instance under an old id is most often the same plant with a new state folder, and keeps the plain id.

    Only when two are known to run side by side does the later one become `id~instance`.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute
        self._latest: dict[str, str] = {}  # by id, the instance that last said it was online
        self._labels: dict[tuple[str, int], str] = {}  # by id and stream
        self._read_labels()

    def label(self, gateway: str, stream: int) -> str:
        return self._labels.get((gateway, stream), gateway)

    def hear(self, gateway: str, said: Identity) -> list[str]:
        """Takes note of a status. Returns the labels of the instances that it sets apart."""
        if said.state != "online" or not said.instance:
            return []
        query = "SELECT instance, apart, streams FROM instances WHERE gateway = ? ORDER BY rowid"
        known = {instance: (apart, json.loads(streams)) for instance, apart, streams in self._execute(query, [gateway])}
        together = {said.instance, *said.namesakes}
        if said.instance in known:  # if another spoke in between, they take turns
            together.add(self._latest.get(gateway, said.instance))
        if len(self._latest) >= MAX_INSTANCES:
            self._latest.clear()
        self._latest[gateway] = said.instance

        apart, streams = known.setdefault(said.instance, (False, []))
        self._execute(
            "INSERT INTO instances VALUES (?, ?, false, ?) ON CONFLICT DO UPDATE SET streams = excluded.streams",
            [gateway, said.instance, json.dumps(list(dict.fromkeys(streams + said.streams))[-_MOST_STREAMS:])],
        )
        self._execute("DELETE FROM instances WHERE rowid <= (SELECT max(rowid) FROM instances) - ?", [MAX_INSTANCES])
        plain = [instance for instance in known if instance in together and not known[instance][0]]
        # The streams of one that has not been heard are unknown, so it is the one to keep the plain id.
        parted = plain if together - known.keys() else plain[1:]
        for instance in parted:
            self._execute("UPDATE instances SET apart = true WHERE gateway = ? AND instance = ?", [gateway, instance])
        if parted or apart:
            self._read_labels()
        return [_label(gateway, instance) for instance in parted]

    def _read_labels(self) -> None:
        rows = self._execute("SELECT gateway, instance, streams FROM instances WHERE apart")
        self._labels = {
            (gateway, stream): _label(gateway, instance)
            for gateway, instance, streams in rows
            for stream in json.loads(streams)
        }


def _label(gateway: str, instance: str) -> str:
    return f"{gateway}~{instance[:8]}"  # no --id can have a ~
