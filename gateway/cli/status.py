"""`pca-gateway status`: the running gateway's models, conditions and alarms."""

import json
from collections import Counter
from typing import Annotated, Any

import typer

from gateway.cli.operator import request
from gateway.cli.options import with_settings
from gateway.detect.listing import shelf_scope
from gateway.names import printable
from gateway.settings import Settings

_ORDER = ("alarm", "degraded", "silent", "learning", "stopped", "normal")


@with_settings("state")
def command(
    settings: Settings,
    everything: Annotated[bool, typer.Option("--all", help="List the normal devices too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print all of it as JSON.")] = False,
) -> None:
    """List the running gateway's models, device conditions and alarms."""
    status = request(settings, action="status").status
    if as_json:
        print(json.dumps(status, indent=2))
        return
    lines = [status["message"], *(f"Lost, {cause}: {count:,}" for cause, count in status["losses"].items() if count)]
    lines += status["notices"]
    if status["upstream_problem"]:
        lines.append(f"Upstream: {status['upstream_problem']}")
    if any(status["outbox"].values()):
        lines.append("Waiting to be sent: alarm events {alarms:,}, frames {frames:,}.".format(**status["outbox"]))
    for service in status["notifications"]:
        waiting = f"; {service['waiting']:,} wait" if service["waiting"] else ""
        lines.append(f"Notifying {service['name']}: {service['problem'] or 'no failure'}{waiting}.")
    for model in status["models"]:
        lines += _model_lines(model)
    census = Counter(device["condition"] for device in status["devices"])
    total = "1 device" if census.total() == 1 else f"{census.total():,} devices"
    lines += ["", total + "".join(f", {census[c]:,} {c}" for c in _ORDER if census[c]) + "."]
    for device in sorted(status["devices"], key=lambda each: (_ORDER.index(each["condition"]), each["device"])):
        if everything or device["condition"] != "normal" or device["alarms"] or device["shelves"]:
            lines += _device_lines(device)
    print("\n".join(map(printable, lines)))


def _device_lines(device: dict[str, Any]) -> list[str]:
    shelved = f", shelved until {device['shelved_until']}" if device["shelved_until"] else ""
    lines = [f"{device['device']} ({device['model']}): {device['condition']}{shelved}"]
    for shelf in device["shelves"]:
        if "kind" in shelf or "channel" in shelf:
            lines.append(f"  Shelved until {shelf['until']}: {shelf_scope(shelf.get('kind'), shelf.get('channel'))}.")
    for alarm in device["alarms"]:
        size = f" Now {now['text']}." if (now := device["sizes"].get(alarm["id"])) else ""
        handling = device["alarm_states"][alarm["id"]]
        state = f"acknowledged by {handling['user']}" if handling["state"] == "acknowledged" else handling["state"]
        same = f", the same fault as {alarm['escalates']}" if alarm["escalates"] else ""
        lines.append(f"  {alarm['time']}  {alarm['kind']}: {alarm['message']}{size} ({alarm['id']}{same}, {state})")
    return lines


def _model_lines(model: dict[str, Any]) -> list[str]:
    state = f"learning, {model['progress']}" if model["learning"] else "active"
    lines = ["", f"{model['model']}: {state}{', stale' if model['stale'] else ''}"]
    if model["problem"]:
        lines.append(f"  {model['problem']}")
    if model["candidate"]:
        name, _, version = model["candidate"].partition("@")
        lines.append(f"  {model['candidate']} runs in shadow. To use it: pca-gateway models promote {name} {version}")
    if marks := model["shadow"]:
        width = max(len(each["model"]) for each in marks)
        lines.append(
            f"  {'':{width}}  over Q limit  error, in sd  bytes a reading   (on {marks[0]['readings']:,} readings)"
        )
        row = "  {model:{width}}  {over_limit:12.1%}  {error:12.3f}  {bytes_per_reading:15.1f}"
        lines += [row.format(width=width, **each) for each in marks]
    return lines
