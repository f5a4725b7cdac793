// The live page's lists of alarms and of devices.

import {
  $, KINDS, NO_CHART, chosen, count, counted, duration, encoded, filters, joined, link, list, offer, say, showCondition,
} from "./common.js";

const STATES = {
  unacknowledged: "not acknowledged", returned_unacknowledged: "not acknowledged", acknowledged: "acknowledged",
  shelved: "shelved",
};
const ENDINGS = { recovered: "back to normal", rebaselined: "taken as normal", forgotten: "no longer watched" };
const ROWS = 30, MOST_ROWS = 1000;

export function toneOf({ cleared, state, severity }) {
  if (cleared) return state === "normal" ? "idle" : "warn";
  return state === "shelved" ? "idle" : severity === "advisory" ? "info" : "bad";
}

// Such as "critical · 4 Jan 2027, 14:05:09 · lasted 3 h · back to normal · not acknowledged".
export function story({ kind, severity, raised, cleared, reason, state }) {
  const ending = kind === "silent" && reason !== "recovered" ? "no longer watched" : (ENDINGS[reason] ?? reason);
  const when = cleared
    ? joined(clockTime(raised), `lasted ${duration(cleared - raised)}`, ending)
    : `active since ${clockTime(raised)}`;
  return joined(severity !== "warning" && severity, when, severity !== "advisory" && STATES[state]);
}

function showFaults(parent, rows, open) {
  list(parent, "#alarm-row", rows, (row) => row.id, (node, row) => {
    const flood = row.count > 1, kind = KINDS[row.kind]?.[0] ?? row.kind;
    node.href = flood ? link({ kind: row.kind, on: row.channel }) : link({ ...NO_CHART, alarm: row.id });
    node.dataset.tone = toneOf(row);
    node.ariaCurrent = !flood && row.id === open;
    const many = `${count(row.count)} ${row.severity === "advisory" ? "advisories" : "alarms"} on ${counted(row.devices, "device")}: ${kind.toLowerCase()}`;
    say($(".message", node), flood ? `${many}${row.channel ? `, ${row.channel}` : ""}` : `${row.device}: ${row.headline}.`);
    say($(".note", node), flood ? `such as ${row.device} · ${story(row)}` : story(row));
  });
}

function showMore(node, more) {
  const rows = Number(chosen().rows ?? ROWS);
  node.hidden = !more || rows >= MOST_ROWS;
  node.href = link({ rows: Math.min(4 * rows, MOST_ROWS) });
}

// `open` is the id of the alarm whose evidence is shown.
export function showAlarms(active, past, open) {
  const { rows, ...narrowed } = filters(), filtered = Object.values(narrowed).some(Boolean);
  const totals = [`${active.alarms ? count(active.alarms) : "none"} active`, active.advisories && counted(active.advisories, "advisory", "advisories")];
  const passing = filtered && active.alarms + active.advisories && `${count(active.found)} shown${narrowed.on ? `, on ${narrowed.on}` : ""}`;
  say($("#alarms .note"), joined(...totals, passing));
  showFaults($("#active"), active.rows, open);
  showFaults($("#past"), past.rows, open);
  showMore($("#more-active"), active.more);
  showMore($("#more-past"), past.more);
  $("#past-title").hidden = !past.rows.length && !past.problem;
  say($("#past-title"), past.problem ?? "Cleared");
  $("#unfilter").hidden = !filtered;
  $("#unfilter").href = link({ text: "", show: "", kind: "", on: "", rows: "" });
  $("#export").href = `alarms.csv?${encoded(narrowed)}`;
}

export function showDevices({ devices, found }, open, watching) {
  const share = found > devices.length ? `the worst ${devices.length} of ${count(found)}` : "worst first";
  say($("#fleet .note"), found ? share : "none found");
  list($("#devices"), "#device-row", devices, (device) => device.name, (node, device) => {
    node.href = link({ ...NO_CHART, device: device.name });
    node.ariaCurrent = device.name === open;
    say($(".name", node), device.name);
    say($(".note", node), device.channels.join(", "));
    showCondition($(".pill", node), device, watching);
  });
}

offer($("#kind"), [["", "Any kind"], ...Object.entries(KINDS).map(([kind, [name]]) => [kind, name])]);
