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
    backup: bool = False  # the folder is a copy, and its gateway has gone on since
    # What the broker had delivered. These change too often for the database.
    packet_id: int = 0  # the last; 0 if it is not known
    ids_skipped: int = 0  # see `BrokerLoss`; of each of these two, the part that the other has not borne out
    drops_reported: int = 0
    qos0_period: float = 0.0  # mean seconds between messages at QoS 0; 0 if there were none
    heard_at: float = 0.0  # epoch seconds, at the last of those


def read_receipt(folder: Path) -> Receipt:
    with suppress(FileNotFoundError, ValidationError):
        return Receipt.model_validate_json((folder / RECEIPT).read_bytes())
    return Receipt()


def write_receipt(folder: Path, receipt: Receipt) -> None:
    """In place, since a new file each time would wear the disk, and could fail on a full one."""
    descriptor = os.open(folder / RECEIPT, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, receipt.model_dump_json().ljust(_SIZE).encode())
    finally:
        os.close(descriptor)
