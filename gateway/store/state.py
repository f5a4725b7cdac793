"""The state folder: everything that survives a restart, of which a commit stores all or nothing.

Most commits only add an entry to the journal. If there is more, such as an alarm or a frame, a transaction of the
database follows. The entry bears that transaction's number, and does not count without it.
"""

import fcntl
import logging
import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from gateway.errors import UserError
from gateway.store.alarms import mark_saved, read_devices, read_log, write_log
from gateway.store.database import DATABASE, JOURNAL, SNAPSHOT, DamagedStateError, DiskError, connect, translated
from gateway.store.files import PRIVATE, sync
from gateway.store.journal import Journal
from gateway.store.outbox import Lane, Outbox
from gateway.store.receipt import RECEIPT, Receipt, read_receipt, write_receipt

log = logging.getLogger(__name__)

_DAMAGED, _LOCK = "damaged", "lock"
_STATE_FILES = (SNAPSHOT, DATABASE, f"{DATABASE}-wal", f"{DATABASE}-shm")
ALARM_QUOTA = 32_000_000  # bytes of unsent events for each broker: about 60,000
_CHECKPOINT_PAGES = 1000  # SQLite's default
_RESERVE = 32 << 20  # free bytes that frames must leave for the journal and for alarms
_LEAST_QUOTA = _CRAMPED_JOURNAL = 1 << 20  # bytes, on a nearly full disk


class Losses(BaseModel):
    """What has been lost since the state folder was made."""

    outbox_full: int = 0  # readings whose scores were dropped at the quota
    alarms_dropped: int = 0  # events that a broker never got, since it took none for too long
    broker_queue: int = 0  # messages that the broker dropped from this gateway's queue
    qos0_gap: int = 0  # times that QoS 0 messages were sent while the gateway was away, and not kept
    session_lost: int = 0  # times that the broker forgot the session, and with it whatever was queued
    disk_full: int = 0  # QoS 0 messages that came while nothing could be stored
    learning_full: int = 0  # messages dropped while no model could be learned from them
    state_damaged: int = 0  # times that the state folder was not as it had been written
    not_on_disk: int = 0  # readings that were acknowledged but not yet sent, and went with that
    set_aside: int = 0  # readings that an error of the program's kept from being judged or sent
    notification_dropped: int = 0  # raises and clears that a service was never told of


class Route(BaseModel):
    """How a model's messages were read."""

    model: str
    settings: dict[str, Any]


class Notes(BaseModel):
    """Small facts, rewritten whole when one changes."""

    # Tells gateways with one --id apart. It is made with the state folder, and a backup keeps it.
    instance: str = Field(default_factory=lambda: secrets.token_hex(4))
    transactions: int = 0  # of the database, so far
    position: int = 0  # of the journal, at the last of those
    framed: dict[int, int] = {}  # by runtime, the readings that are in frames
    departed: list[str] = []  # devices whose retained state a broker may still hold
    former_id: str | None = None  # an earlier --id, under which a broker may still hold retained topics
    routes: list[Route] = []  # under which messages may be queued at the broker
    filters: list[str] = []  # that the broker's session may hold
    session: str | None = None  # the broker and client id at which there should be one
    clients: list[str] = []  # during a change of --id, all the client ids that have one, oldest first
    broker_drops: int | None = None  # the broker's own count, when last seen
    losses: Losses = Field(default_factory=Losses)


class StateFolder:
    def __init__(self, folder: Path, quota: int, history: int = 0) -> None:
        """`quota` is for unsent frames and `history` for past readings, both in bytes."""
        self._folder, self._quota, self._history = folder, quota, history
        with translated():
            self._database = connect(folder / DATABASE)
        try:
            with translated():
                self._saved_notes = b"".join(text for (text,) in self._database.execute("SELECT json FROM notes"))
                self.notes = Notes.model_validate_json(self._saved_notes or "{}")
                self.outbox, self.alarms = Outbox(self._database), read_log(self._database)
                # Published models by topic: the current one, and those that waiting frames may need.
                self.models = _read_models(self._database) if self.outbox.rows[Lane.FRAMES] else {}
        except (DamagedStateError, ValueError, TypeError, AttributeError) as error:
            self.close()
            raise DamagedStateError(str(error).partition("\n")[0]) from error
        self._saved_models: dict[str, bytes] | None = None
        self.journal = Journal(folder)
        self._transactions = self.notes.transactions
        self.receipt, self._saved_receipt = read_receipt(folder), Receipt()  # at first, the last run's
        _take_losses(self.notes, self.receipt)
        self._inode = (folder / DATABASE).stat().st_ino
        self._cramped = False  # the disk has less free space than the reserve

    def commit(self, checkpoint: bool = True) -> None:
        """Makes every change so far durable. After a DiskError they are still pending, for another try.

        SQLite's `checkpoint` takes several times as long as the rest, and can be left to a later commit.
        """
        with translated():
            if self.journal.dirty or self.outbox.dirty:
                self._shed()
            if self._database_changed():
                self.journal.write(self._transactions + 1, self._history)
                self._write_database(checkpoint)
            else:
                self.journal.write(self._transactions, self._history)
        self.journal.committed()
        self.receipt.position = self.journal.position
        self.receipt.losses = self.notes.losses.model_dump(exclude_defaults=True)
        if self.receipt != self._saved_receipt:
            with translated():
                write_receipt(self._folder, self.receipt)
            self._saved_receipt = self.receipt.model_copy()

    def removed(self) -> bool:
        """Whether someone has deleted files that are in use. The database then still takes writes, but in vain."""
        try:
            inode = (self._folder / DATABASE).stat().st_ino
        except FileNotFoundError:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            return True
        if inode != self._inode:
            raise UserError(
                f"The state in {self._folder} was replaced while the gateway ran, so it has stopped. What it had not "
                "yet sent is lost. Stop it before you restore a backup."
            )
        return self.journal.removed() or not (self._folder / f"{DATABASE}-wal").exists()

    def put_back(self) -> None:
        """Writes a removed database out again. Only `close` may follow."""
        if not (path := self._folder / DATABASE).exists():
            with translated():
                for leftover in self._folder.glob(f"{DATABASE}-*"):
                    leftover.unlink()
                path.touch(PRIVATE)
                with closing(sqlite3.connect(path)) as copy:
                    self._database.backup(copy)
                write_receipt(self._folder, self.receipt)
                sync(path, self._folder)

    @property
    def snapshot_due(self) -> bool:
        return self.journal.snapshot_due or (self._cramped and self.journal.length > _CRAMPED_JOURNAL)

    def close(self) -> None:
        self._database.close()

    def _database_changed(self) -> bool:
        if self.outbox.dirty or self.alarms.unsaved_devices or self.models != self._saved_models:
            return True
        return self.notes.model_dump_json().encode() != self._saved_notes

    def _write_database(self, checkpoint: bool) -> None:
        self.notes.transactions, self.notes.position = self._transactions + 1, self.journal.position
        notes = self.notes.model_dump_json()
        self._database.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES if checkpoint else 0}")
        with self._database:
            if self.outbox.dirty:
                self.outbox.write()
            write_log(self._database, self.alarms)
            self._database.execute("REPLACE INTO notes VALUES (1, ?)", (notes,))
            if self.models != self._saved_models:
                self._database.execute("DELETE FROM models")
                self._database.executemany("INSERT INTO models VALUES (?, ?)", self.models.items())
        self._transactions += 1
        self._saved_notes, self._saved_models = notes.encode(), dict(self.models)
        mark_saved(self.alarms)
        self.outbox.committed()

    def _shed(self) -> None:
        losses = self.notes.losses
        losses.outbox_full += sum(row.readings for row in self.outbox.shed(Lane.FRAMES, self._room_for_frames()))
        for lane in (Lane.LOCAL_ALARMS, Lane.UPSTREAM_ALARMS):
            before = losses.alarms_dropped
            losses.alarms_dropped += len(self.outbox.shed(lane, ALARM_QUOTA))
            if losses.alarms_dropped.bit_length() > before.bit_length():  # ever more seldom
                log.error(
                    "A broker has taken no alarms for so long that the oldest are dropped, %d so far. "
                    "`pca-gateway alarms` still lists the last ones.",
                    losses.alarms_dropped,
                )

    def _room_for_frames(self) -> int:
        """The quota, or less if the disk would fill first: a full disk would stop the alarms too."""
        self._cramped = self._spare_bytes() < 0
        if self._cramped:
            self.journal.drop_history()
        if not self._cramped or self._spare_bytes() >= 0:
            return self._quota
        # The file must not grow, but it never shrinks either: frames may keep the pages that it already has.
        reusable = (self._folder / DATABASE).stat().st_size - _RESERVE // 8
        return min(self._quota, max(reusable * 3 // 4, _LEAST_QUOTA))

    def _spare_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free - _RESERVE - 2 * self.journal.snapshot_bytes


@contextmanager
def locked(folder: Path, flags: str = "--state and --id") -> Iterator[None]:
    """Keeps other gateways out of the folder. The system frees the lock however the process ends."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for name in (*_STATE_FILES, RECEIPT):
        with suppress(FileNotFoundError, PermissionError):  # 0.1.0 let everyone read them
            (folder / name).chmod(PRIVATE)
    with (folder / _LOCK).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"Another pca-gateway is using {folder}. Stop it, or give this one its own {flags}."
            ) from None
        yield


def in_use(folder: Path) -> bool:
    """Whether a gateway is running on the folder."""
    try:
        with (folder / _LOCK).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def start_afresh(folder: Path, quota: int) -> Path:
    """Sets damaged state aside, and carries over what can be read of its messages and alarms. Returns its place."""
    aside = folder / _DAMAGED
    shutil.rmtree(aside, ignore_errors=True)  # only the latest is kept, so that a bad card cannot fill up
    aside.mkdir(0o700)
    for name in (JOURNAL, *_STATE_FILES):  # the receipt stays, so that the loss is counted even if this is cut short
        with suppress(FileNotFoundError):
            (folder / name).rename(aside / name)
    with closing(StateFolder(folder, quota)) as state, closing(sqlite3.connect(aside / DATABASE)) as damaged:
        damaged.text_factory = bytes
        receipt = state.receipt
        framed = receipt.readings  # unless the notes say less
        with suppress(sqlite3.DatabaseError, ValidationError, UnicodeDecodeError):
            for (text,) in damaged.execute("SELECT json FROM notes"):
                state.notes = Notes.model_validate_json(text)
                framed, state.notes.framed = sum(state.notes.framed.values()), {}
            state.models = _read_models(damaged)
        with suppress(sqlite3.DatabaseError, ValueError, TypeError, AttributeError):
            read_devices(damaged, state.alarms)
            old = read_log(damaged)
            for alarm in (*old.recent, *(alarm for device in old.active for alarm in old.of(device))):
                state.alarms.put(alarm)
        _take_losses(state.notes, receipt)
        state.receipt = receipt.model_copy(update={"readings": 0, "unsent": 0, "set_back": True})
        state.notes.losses.state_damaged += 1
        state.notes.losses.not_on_disk += receipt.unsent  # less those that prove readable, once they are on disk
        state.outbox.salvage(damaged, Lane.LOCAL_ALARMS, Lane.UPSTREAM_ALARMS, Lane.NOTIFICATIONS)
        state.commit()
        with suppress(DiskError):  # the alarms must not depend on room for a copy of every frame
            state.outbox.salvage(damaged, Lane.FRAMES)
            state.notes.losses.not_on_disk -= receipt.unsent - receipt.readings_lost(framed, state.outbox.readings)
            state.commit()
    return aside


def _take_losses(notes: Notes, receipt: Receipt) -> None:
    """Either may be the older."""
    notes.losses = Losses(**{cause: max(count, receipt.losses.get(cause, 0)) for cause, count in notes.losses})


def _read_models(database: sqlite3.Connection) -> dict[str, bytes]:
    return {topic.decode(): payload for topic, payload in database.execute("SELECT topic, payload FROM models")}
