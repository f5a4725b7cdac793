"""Brings back the last run's runtimes from the state folder, and notices if that is not all that it was."""

import logging
import secrets
from collections.abc import Callable, Collection

from gateway.clock import wall_time
from gateway.detect.alarms import AlarmLog
from gateway.engine.replay import replay, restore, resume
from gateway.engine.runtime import Runtime
from gateway.records import part
from gateway.store.database import DamagedStateError, translated
from gateway.store.journal import entry_key, unpack_listings
from gateway.store.state import StateFolder

log = logging.getLogger(__name__)


def recover(state: StateFolder, blank: Callable[[str, int], Runtime]) -> dict[str, Runtime]:
    """By the model's name. `blank` makes a new runtime of a name and a key."""
    journal, framed, runtimes = state.journal, state.notes.framed, {}
    with translated():
        snapshot = journal.read_snapshot()
        if not snapshot and any(framed.values()):
            raise DamagedStateError("the snapshot is missing")
        for name, key, lineage, _ in unpack_listings(snapshot) if snapshot else []:
            runtime = runtimes[name] = blank(name, key)
            restore(runtime, lineage, part(snapshot or {}, entry_key(key)))
            runtime.framer.framed = framed.get(key, 0) if lineage else 0
            if runtime.framer.waiting > 0:
                raise DamagedStateError("the database is older than the snapshot")
        for entry in journal.read_entries(state.notes.transactions, state.notes.position):
            for runtime in runtimes.values():
                if own := part(entry, entry_key(runtime.key)):
                    replay(runtime, own)
    for runtime in runtimes.values():
        if runtime.framer.waiting < 0:
            raise DamagedStateError("the snapshot is older than the database")
        resume(runtime, state.alarms, wall_time())
    return runtimes


def note_setback(state: StateFolder, runtimes: Collection[Runtime]) -> None:
    """Marks the receipt if the state is older than what has gone upstream, so that its next indexes are used up."""
    receipt, losses = state.receipt, state.notes.losses
    if receipt.position > state.journal.position:
        taken, framed = sum(each.taken for each in runtimes), sum(each.framer.framed for each in runtimes)
        lost = receipt.readings_lost(taken, taken - framed + state.outbox.readings)
        losses.state_damaged, losses.not_on_disk = losses.state_damaged + 1, losses.not_on_disk + lost
        log.error(
            "The state is damaged: its newest part is no longer on disk. With it went %d readings that had not been "
            "sent, and any alarms among them. A fault that is still there is raised anew. Check the disk.",
            lost,
        )
        receipt.set_back = True  # until a snapshot has the new streams, in case of a kill before that
    if receipt.set_back:
        _skip_numbers(state.alarms)


def _skip_numbers(alarms: AlarmLog) -> None:
    """An id follows from the alarm's number and time. With a stuck clock, a new raise would pass for an old one."""
    skipped = (1 + secrets.randbits(16)) << 16  # at random, since one backup may be restored twice
    alarms.counts = {device: count + skipped for device, count in alarms.counts.items()}
    alarms.count_floor += skipped
    alarms.unsaved_devices |= {"", *alarms.counts}  # the floor is stored under the empty name
