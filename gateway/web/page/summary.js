// The top of the live page: the gateway's own condition, its notices and its four tiles.

import { $, TONES, count, counted, duration, list, say } from "./common.js";

const LOSSES = {
  outbox_full: "readings' scores dropped from a full outbox",
  alarms_dropped: "alarm events that a broker never took",
  broker_queue: "messages dropped by the broker",
  qos0_gap: "gaps in QoS 0 messages while the gateway was away",
  session_lost: "sessions forgotten by the broker",
  disk_full: "messages missed while the disk was full",
  learning_full: "messages dropped while no model could be learned",
  state_damaged: "restarts with damaged state",
  not_on_disk: "unsent readings that went with damaged state",
  set_aside: "readings set aside after an error",
  notification_dropped: "notifications that were never sent",
};
const RECENT = 15; // seconds over which rates are taken
const sum = (values) => values.reduce((total, each) => total + each, 0);
let earlier = []; // recent documents

function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(Math.abs(value), 1)) / 3));
  return `${figure(value / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function tile(id, headline, note, tone = "") {
  say($(`${id} strong`), headline, tone);
  say($(`${id} .note`), note);
}

function showNotices(notices) {
  list($("#notices"), "#notice-row", notices, (_, at) => at, (node, [text, tone]) => say(node, text, tone));
}

function noticesOf(gateway, first) {
  const { condition, rejected, messages } = gateway, learning = gateway.learning.length;
  const losses = Object.entries(gateway.losses).map(([cause, times]) => `${LOSSES[cause] ?? cause.replaceAll("_", " ")}: ${count(times)}`);
  // Slow devices may send nothing for a long while, so a large share counts even if none was rejected just now.
  const rejecting = condition !== "rejecting" && (rejected > first.rejected || rejected > messages / (learning ? 100 : 10));
  return [
    !["scoring", "learning"].includes(condition) && [gateway.message, TONES[condition] ?? "bad"],
    ...gateway.learning.map((text) => [text, "info"]),
    rejecting && [`Rejected: ${count(rejected)} of ${counted(messages, "message")}, such as ${gateway.last_rejection}`, "warn"],
    gateway.refusals > first.refusals && ["The broker refuses the gateway's messages. The log says why.", "bad"],
    ...gateway.problems.map((text) => text !== gateway.message && [text, "warn"]),
    ...gateway.notices.map((text) => [text, "info"]),
    ...gateway.stale.map((name) => [`The model ${name} has gone stale. For a candidate, see: pca-gateway status`, "info"]),
    losses.length && [`Lost so far. ${losses.join("; ").replace(/^./, (letter) => letter.toUpperCase())}.`, "idle"],
  ].filter(Boolean);
}

function showCensus({ gateway, troubled, shelved, watching }) {
  const { census } = gateway, total = sum(Object.values(census));
  const parts = Object.keys(TONES).filter((key) => census[key]).map((key) => `${count(census[key])} ${key}`);
  const note = `${parts.join(", ") || "none heard yet"}${shelved ? `; ${count(shelved)} shelved` : ""}`;
  // If every device is silent the gateway is only waiting, and their alarms are true.
  if (total && !watching && !(troubled && gateway.condition === "waiting")) tile("#census", `${count(total)} not watched`, troubled ? `${count(troubled)} in alarm when last seen` : "see above", "warn");
  else tile("#census", troubled ? `${count(troubled)} of ${count(total)} in alarm` : count(total), note, troubled ? "bad" : "");
  document.title = `${troubled ? `(${count(troubled)}) ` : ""}${gateway.id} · pca-gateway`;
}

export function showSummary(live) {
  const { gateway, now } = live;
  earlier = [...earlier.filter((each) => now - each.now < RECENT && each.messages <= gateway.messages), { now, ...gateway }];
  const [first] = earlier;
  say($("#condition"), gateway.condition.replace("_", " "), TONES[gateway.condition] ?? "bad");
  say($("#about"), [gateway.id, ...gateway.models, `version ${gateway.version}`].join(" · "));
  showNotices(noticesOf(gateway, first));
  showCensus(live);

  const rate = now - first.now > 0.9 ? `${figure((gateway.scored - first.scored) / (now - first.now), 2)} a second` : "…";
  tile("#rate", gateway.since_scored > 3 ? `Last ${duration(Math.round(gateway.since_scored))} ago` : rate, `${count(gateway.scored)} since the start`);
  const [replaced, sent] = [gateway.bytes_replaced, gateway.bytes_sent];
  if (sent && replaced) {
    const share = ((100 * (replaced - sent)) / replaced).toFixed(1);
    tile("#saved", `${share}%`, `${bytes(sent)} sent in place of ${bytes(replaced)}`);
  } else tile("#saved", "…", "no scores sent yet");
  const backlog = gateway.backlog_frames ? `${bytes(gateway.backlog_bytes)} of scores waiting` : "nothing waiting";
  tile("#uplink", gateway.uplink ? "Connected" : "Down", backlog, gateway.uplink ? "" : "bad");
}

export function showGone(error, since) {
  say($("#condition"), "not answering", "bad");
  const age = since ? ` What you see is from ${clockTime(since / 1000)}, and may no longer be true.` : "";
  showNotices([[`${error.answered ? error.message : "The gateway is not answering."}${age} This page keeps trying.`, "bad"]]);
  $("main").classList.add("gone");
  document.title = "Not answering · pca-gateway";
}
