"""What the gateway has acknowledged, noted in a small file beside the database.

SQLite takes a damaged or missing write-ahead log for one that ends early, and opens the database as it was some time
ago. Only a note kept elsewhere can show that. It is written after each commit and never synced: after a power cut it
may be behind the database, which does no harm, but it is never ahead.
"""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

RECEIPT = "receipt.json"
_SIZE = 512  # bytes; one sector, which is written whole or not at all


class Receipt(BaseModel):
    position: int = 0  # of the journal
    readings: int = 0  # in all the streams so far
    unsent: int = 0  # of those, the ones that no broker had confirmed
    running: bool = False  # it has not been stopped in good order
    set_back: bool = False  # it is an older copy, by a restore or by damage, and its streams have yet to begin anew
    losses: dict[str, int] = {}  # those above 0, which must not go back with the database
    # What the broker had delivered. These change too often for the database.
    packet_id: int = 0  # the last; 0 if it is not known
    ids_dropped: int = 0  # see `BrokerLoss`; gaps that are a loss if the broker is a Mosquitto
    ids_skipped: int = 0  # other gaps; of each of these two, the part that the other has not borne out
    drops_reported: int = 0
    qos0_period: float = 0.0  # mean seconds between messages at QoS 0; 0 if there were none
    heard_at: float = 0.0  # epoch seconds, at the last of those

    def readings_lost(self, reached: int, waiting: int) -> int:
        """If a damaged state has `reached` so many readings, and so many of its own are `waiting` to be sent.

        A state that has gone back may hold frames that were sent since, and those make up for nothing.
        """
        return max(min(self.readings - reached, self.unsent), self.unsent - waiting, 0)


def read_receipt(folder: Path) -> Receipt:
    with suppress(FileNotFoundError, ValidationError):
        return Receipt.model_validate_json((folder / RECEIPT).read_bytes())
    return Receipt()


def write_receipt(folder: Path, receipt: Receipt) -> None:
    """In place, since a new file each time would wear the disk, and could fail on a full one."""
    descriptor = os.open(folder / RECEIPT, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, receipt.model_dump_json(exclude_defaults=True).ljust(_SIZE).encode())
    finally:
        os.close(descriptor)
