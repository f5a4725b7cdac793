"""From the messages that a learner has kept to readings to fit, choosing the channels on the way."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from gateway.counters import only_rises
from gateway.engine.ingest import Ingest
from gateway.engine.learner import Kept, RouteReader, as_batches
from gateway.errors import BadMessageError, UserError
from gateway.names import listed
from gateway.records import MAX_CHANNELS, Readings, numbered_channels
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.settings import PayloadSettings


def first_training(
    messages: Sequence[Kept], routes: Sequence[PayloadSettings], chosen: Sequence[str]
) -> tuple[Readings, list[str], list[str]]:
    """The readings, their channels, and the counters that were left out."""
    channels = list(chosen) or _common_channels(messages, routes)
    if not 2 <= len(channels) <= MAX_CHANNELS:
        raise UserError(
            f"A model takes 2 to {MAX_CHANNELS} channels, and most readings have {len(channels)}: {listed(channels)}. "
            "Check --topic and --format with `pca-gateway inspect`, or name them with --channels."
        )
    ingest = Ingest(channels, DeviceRegistry(routes[0].max_devices))
    ingest.open(routes)
    readings = Readings.concatenate([*ingest.take(as_batches(messages))[0], ingest.end_rounds(None)])
    # Values that come by position cannot be picked from.
    if chosen or channels == numbered_channels(len(channels)):
        return readings, channels, []
    order = np.arange(len(readings))
    keep = [at for at, column in enumerate(readings.values.T) if not only_rises(readings.device, column, order)]
    kept = [channels[at] for at in keep]
    return readings.columns(keep), kept, [name for name in channels if name not in kept]


def _common_channels(messages: Sequence[Kept], routes: Sequence[PayloadSettings]) -> list[str]:
    """Those that most devices give; and unless values arrive apart, most messages too."""
    reader, rows = RouteReader(routes), 0
    counts: Counter[str] = Counter()
    senders: dict[str, set[str]] = defaultdict(set)
    for kept in messages:
        with suppress(BadMessageError):
            for device, _, values in reader.read(kept):
                rows += 1
                for name, value in values.items():
                    if not math.isnan(value):
                        counts[name] += 1
                        senders[name].add(device)
    devices, joined = len(set().union(*senders.values())), any(route.join for route in routes)
    return [name for name in counts if 2 * len(senders[name]) >= devices and (joined or 2 * counts[name] > rows)]
