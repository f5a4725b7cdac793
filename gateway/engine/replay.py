"""A runtime's state as a dump and the journal entries after it, and back.

With the two, the service recovers from a crash without writing every device's state at each commit.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import TypeAdapter

from gateway.detect.alarms import AlarmLog
from gateway.detect.settings import Rule
from gateway.engine.backlog import Backlog
from gateway.engine.clocks import Clocks
from gateway.engine.generations import generation_for, parse_label
from gateway.engine.pending import Settled
from gateway.engine.runtime import Runtime, Stage
from gateway.engine.serials import Serials
from gateway.records import Arrays, Readings, nest, pack_texts, part, unpack_texts

_Rules = TypeAdapter(list[Rule])


def dump_of(runtime: Runtime) -> Arrays:
    """Call when everything is settled and framed."""
    own = {
        "names": pack_texts(runtime.devices.names),
        "clock": np.array(runtime.clock),
        "stream": np.array(runtime.framer.stream),
        "scored": np.array(runtime.framer.scored),
        "rules": np.frombuffer(_Rules.dump_json(runtime.monitor.rules.rules), np.uint8),
        "recorded": pack_texts(runtime.recorded),
        "unlabelled": pack_texts(runtime.unlabelled),
        "channels": pack_texts(runtime.monitor.channels),
    }
    parts = nest(monitor=runtime.monitor.dump(), sample=runtime.sample.dump() if runtime.sample else {})
    return own | parts | runtime.ingest.dump() | runtime.backlog.dump() | runtime.serials.dump()


def entry_of(runtime: Runtime, settled: Settled) -> Arrays:
    """All that `replay` needs to repeat what has just been settled. It is empty if nothing has happened."""
    entry, pending = runtime.ingest.news() | runtime.backlog.news(), settled.pending
    readings = settled.readings
    if runtime.stage is Stage.LISTENING and (entry or readings):
        # Under another name, or the history would have these readings a second time when the backlog is scored.
        own = {"channels": pack_texts(runtime.monitor.channels)}
        entry |= nest(unscored=own | (readings.arrays() if readings else {}))
    elif readings:
        entry |= replace(readings, device=runtime.serials.of(readings.device)).arrays()
        entry["channels"] = pack_texts(runtime.channels)  # for the history, since a later model may have others
    if pending.caught_up:
        entry["caught_up"] = np.array(True)
    if pending.orders:
        entry["orders"] = np.array(pending.orders)
    if names := runtime.devices.names[pending.devices_before :]:
        entry["names"] = pack_texts(names)
    if entry or settled.changes:
        entry["clocks"] = np.array([runtime.clock, settled.now], np.float64)
    return entry


def restore(runtime: Runtime, lineage: Sequence[str], dump: Arrays) -> None:
    """Takes a blank runtime to the state of a dump. Then `replay` the entries after it, and `resume`."""
    if "rules" in dump:
        runtime.set_rules(_Rules.validate_json(dump["rules"].tobytes()), unpack_texts(dump["recorded"]), 0)
    if lineage:
        runtime.switch(*parse_label(lineage[-1]), 0)
        runtime.monitor.methods.earlier = [generation_for(*parse_label(label)) for label in lineage[:-1]]
        runtime.framer.scored = int(dump["scored"])
    elif "channels" in dump:
        runtime.listen_for(unpack_texts(dump["channels"]))
    runtime.ingest.load(dump)
    runtime.framer.stream, runtime.serials = int(dump.get("stream", runtime.key)), Serials.load(dump)
    runtime.unlabelled = unpack_texts(dump["unlabelled"]) if "unlabelled" in dump else runtime.channels
    runtime.devices.restore(unpack_texts(dump["names"]))
    runtime.pending.devices_before, runtime.clock = len(runtime.devices.names), float(dump["clock"])
    runtime.monitor.load(part(dump, "monitor"), runtime.devices.names)
    runtime.backlog.load(dump)
    if runtime.sample:
        runtime.sample.load(part(dump, "sample"), runtime.devices.names)


def replay(runtime: Runtime, entry: Arrays) -> None:
    """Repeats a journal entry. Its alarms go to the monitor's own log, since the service's has them already."""
    if "names" in entry:
        runtime.devices.restore(unpack_texts(entry["names"]))
    runtime.clock, now = entry["clocks"].tolist()
    runtime.monitor.clock = runtime.clock  # the ticks between entries are not repeated, and rules go by them
    runtime.pending.orders = [(device, order) for device, order in entry.get("orders", np.zeros(0)).tolist()]
    runtime.backlog = Backlog() if "caught_up" in entry else runtime.backlog
    runtime.backlog.load(entry)
    if unscored := part(entry, "unscored"):
        runtime.listen_for(unpack_texts(unscored["channels"]))
    runtime.ingest.load(entry)
    if "values" in unscored:
        runtime.take([Readings.of_arrays(unscored, runtime.devices.names)])
    if "values" in entry:
        readings = Readings.of_arrays(entry | {"device": runtime.serials.find(entry["device"])}, runtime.devices.names)
        runtime.take([readings], fresh="caught_up" not in entry)
        if "repeats.prints" in entry:
            runtime.ingest.remember(readings)
    if "heard" in entry:  # state format 1 has only the devices and times of unscored readings
        runtime.monitor.meet(runtime.devices.names, len(runtime.devices.names))
        runtime.monitor.hear(*entry["heard"].T[:2].astype(np.int64))
    runtime.settle(int(now))


def resume(runtime: Runtime, log: AlarmLog, now: int) -> None:
    """Goes live. Where a replay has come to other alarms than the log has, the log is right."""
    runtime.monitor.align(log, now)
    runtime.clocks, runtime.fed, runtime.errors = Clocks(), False, []  # the replay's were counted in their own run
