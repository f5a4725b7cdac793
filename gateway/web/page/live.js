// The live page: asks for live.json once a second and shows it. Names and messages only ever go in as text.
"use strict";

const EVERY = 1000, PATIENCE = 5000; // milliseconds
const TONES = {
  alarm: "bad", degraded: "warn", silent: "warn", learning: "info", normal: "good", stopped: "idle",
  scoring: "good", waiting: "warn", starting: "idle",
};
const LOSSES = {
  outbox_full: "readings' scores dropped from a full outbox",
  broker_queue: "messages dropped by the broker",
  session_lost: "sessions forgotten by the broker",
  disk_full: "messages missed while the disk was full",
  state_damaged: "restarts with damaged state",
};
const ENDINGS = { recovered: "back to normal", rebaselined: "accepted as the new normal" };
const $ = (selector, within = document) => within.querySelector(selector);
const count = (value) => value.toLocaleString("en");
const sum = (values) => values.reduce((total, each) => total + each, 0);
const choice = () => new URLSearchParams(location.hash.slice(1));
const link = (device, channel) => `#${new URLSearchParams(channel ? { device, channel } : { device })}`;

function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(Math.abs(value), 1)) / 3));
  return `${number(value / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([each]) => seconds >= 2 * each) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
}

// Nodes are kept where they can be, so that an update does not undo a selection, the focus or a click.
function say(node, text, tone) {
  if (node.textContent !== text) node.textContent = text;
  if (tone !== undefined) node.dataset.tone = tone;
}

function list(parent, template, items, keyOf, show) {
  const kept = new Map([...parent.children].map((node) => [node.key, node]));
  items.forEach((item, at) => {
    const key = keyOf(item);
    const node = kept.get(key) ?? $(template).content.firstElementChild.cloneNode(true);
    node.key = key;
    show(node, item);
    if (parent.children[at] !== node) parent.insertBefore(node, parent.children[at] ?? null);
  });
  while (parent.children.length > items.length) parent.lastElementChild.remove();
}

function tile(id, figure, note, tone = "") {
  say($(`${id} strong`), figure, tone);
  say($(`${id} .note`), note);
}

function showNotices(notices) {
  list($("#notices"), "#notice-row", notices, ([text]) => text, (node, [text, tone]) => say(node, text, tone));
}

let earlier = []; // recent documents, for rates

function showGateway(gateway, now) {
  earlier = [...earlier.filter((each) => now - each.now < 15 && each.scored <= gateway.scored), { now, ...gateway }];
  const [first] = earlier, scoring = gateway.condition === "scoring", tone = TONES[gateway.condition] ?? "bad";
  say($("#condition"), gateway.condition.replace("_", " "), tone);
  say($("#about"), [gateway.id, ...gateway.models, `version ${gateway.version}`].join(" · "));

  const rejected = Object.keys(gateway.rejected).filter((key) => gateway.rejected[key] > (first.rejected[key] ?? 0));
  const losses = Object.entries(gateway.losses).map(([cause, times]) => `${LOSSES[cause] ?? cause}: ${count(times)}`);
  showNotices([
    !scoring && [gateway.message, tone],
    scoring && rejected.length && [`Some messages are rejected (${rejected.join(", ")}). The log has examples.`, "warn"],
    gateway.refusals > first.refusals && ["The broker refuses the gateway's messages. The log says why.", "bad"],
    ...gateway.stale.map((name) => [
      `The model ${name} has gone stale. For a candidate, see: pca-gateway status`, "info",
    ]),
    losses.length && [`Lost so far. ${losses.join("; ").replace(/^./, (letter) => letter.toUpperCase())}.`, "idle"],
  ].filter(Boolean));

  const census = Object.keys(TONES).filter((key) => gateway.census[key]);
  const troubled = sum(["alarm", "degraded", "silent"].map((key) => gateway.census[key] ?? 0));
  const total = sum(Object.values(gateway.census));
  const headline = troubled ? `${count(troubled)} of ${count(total)} in alarm` : count(total);
  const parts = census.map((key) => `${count(gateway.census[key])} ${key}`).join(", ");
  tile("#census", headline, parts || "none heard yet", troubled ? "bad" : "");
  document.title = `${troubled ? `(${count(troubled)}) ` : ""}${gateway.id} · pca-gateway`;

  const rate = now - first.now > 0.9 ? `${number((gateway.scored - first.scored) / (now - first.now), 2)} a second` : "…";
  tile("#rate", rate, `${count(gateway.scored)} since the start`);
  const [replaced, sent] = [gateway.bytes_replaced, gateway.bytes_sent];
  if (sent && replaced) {
    const share = ((100 * (replaced - sent)) / replaced).toFixed(1);
    tile("#saved", `${share}%`, `${bytes(sent)} sent in place of ${bytes(replaced)}`);
  } else tile("#saved", "…", "no scores sent yet");
  const backlog = gateway.backlog_frames ? `${bytes(gateway.backlog_bytes)} of scores waiting` : "nothing waiting";
  tile("#uplink", gateway.uplink ? "Connected" : "Down", backlog, gateway.uplink ? "" : "bad");
}

function showAlarm(node, alarm) {
  const advisory = alarm.severity === "advisory";
  node.href = link(alarm.device, alarm.channel);
  node.dataset.tone = alarm.reason || alarm.shelved ? "idle" : advisory ? "info" : "bad";
  say($(".message", node), alarm.size ? `${alarm.message} Now ${alarm.size}.` : alarm.message);
  const when = alarm.reason
    ? `${ENDINGS[alarm.reason] ?? alarm.reason} ${duration(-alarm.ended)} ago`
    : alarm.began === null ? `since ${new Date(alarm.time).toLocaleString()}` : `for ${duration(-alarm.began)}`;
  const label = [alarm.kind, alarm.severity !== "warning" && alarm.severity, alarm.shelved && "shelved", when];
  say($(".note", node), label.filter(Boolean).join(" · "));
}

function showDevice(node, device, chosen, watching) {
  // Nothing is green while the gateway is not scoring.
  const tone = device.shelved || (!watching && device.condition === "normal") ? "idle" : TONES[device.condition];
  node.href = link(device.name);
  node.dataset.tone = tone;
  node.setAttribute("aria-current", device.name === chosen);
  say($(".name", node), device.name);
  say($(".pill", node), device.shelved ? `${device.condition}, shelved` : device.condition);
  const newest = device.q.at(-1) ?? null;
  say($(".ratio", node), newest === null ? "–" : newest >= 1000 ? ">999×" : `${newest.toFixed(newest < 10 ? 1 : 0)}×`);
  const x = (at) => 88 - ((device.q.length - 1 - at) * 86) / Math.max(device.q.length - 1, 1);
  const y = scale({ log: true, range: [0.2, 5] }, device.q, 20, 2, 0);
  $(".rule path", node).setAttribute("d", device.q.length ? `M0,${y(1)}H90` : "");
  $(".line path", node).setAttribute("d", path([...device.q.keys()], device.q, x, y));
}

const AGO = {
  ticks: (low, high, most) =>
    multiples(low, high, [2, 5, 10, 30, 60, 300, 600, 1800, 3600, 21600].find((s) => s * most >= high - low) ?? 86400),
  label: (s) => (s % 60 ? `${-s} s ago` : s % 3600 ? `${-s / 60} min ago` : s ? `${-s / 3600} h ago` : "now"),
};

function showDetail(detail, watching) {
  $("#detail").hidden = !detail;
  if (!detail) return;
  const { trace } = detail;
  say($("#detail h2"), detail.name);
  say($("#detail .pill"), detail.condition, !watching && detail.condition === "normal" ? "idle" : TONES[detail.condition]);
  const heard = trace ? `last reading ${duration(-trace.time.at(-1))} ago` : "nothing scored yet";
  say($("#detail .note"), [detail.model, heard].filter(Boolean).join(" · "));
  $("#follow").hidden = !choice().has("device");
  $("#charts").hidden = !trace;
  if (!trace) return;

  const menu = $("#channel");
  list(menu, "#channel-row", trace.channels, (name) => name, (node, name) => {
    node.value = name;
    say(node, name);
  });
  if (document.activeElement !== menu) menu.value = trace.channel;
  menu.onchange = () => (location.hash = link(detail.name, menu.value));

  const spans = detail.alarms
    .filter((alarm) => alarm.severity !== "advisory")
    .map((alarm) => ({ from: alarm.began, to: alarm.ended, text: alarm.message }));
  const line = (look, y) => ({ mark: "line", look, x: trace.time, y });
  const draw = (id, title, y, ...layers) =>
    chart($(id), {
      title, x: { ...AGO, range: [-10, 0] }, y, layers: [{ mark: "spans", look: "alarmed", spans }, ...layers],
    });
  draw("#q", "Q over its limit", TIMES_LIMIT, line("faint", trace.q_peak), line("main", trace.q), LIMIT_RULE);
  const { observed, expected } = trace;
  draw("#values", `${trace.channel}, observed and expected`, {}, line("other", expected), line("main", observed));
  const gaps = observed.map((each, at) => (each === null || expected[at] === null ? null : each - expected[at]));
  draw("#difference", "Observed minus expected", {}, { mark: "rule", look: "limit", y: [0] }, line("gap", gaps));
}

function show({ now, gateway, found, devices, active_count: activeCount, active, ended, detail }) {
  const watching = gateway.condition === "scoring";
  $("main").hidden = false;
  $("main").classList.remove("gone");
  showGateway(gateway, now);
  const cut = activeCount > active.length ? `, the first ${active.length} shown` : "";
  say($("#alarms .note"), activeCount ? `${count(activeCount)} active${cut}` : "none active");
  list($("#active"), "#alarm-row", active, (alarm) => alarm.id, showAlarm);
  list($("#ended"), "#alarm-row", ended, (alarm) => alarm.id, showAlarm);
  const share = found > devices.length ? `the worst ${devices.length} of ${count(found)}` : "worst first";
  say($("#fleet .note"), found ? share : "none found");
  const showRow = (node, device) => showDevice(node, device, detail?.name, watching);
  list($("#devices"), "#device-row", devices, (device) => device.name, showRow);
  showDetail(detail, watching);
}

function showGone(since) {
  say($("#condition"), "not answering", "bad");
  const age = since ? ` What you see is from ${since.toLocaleString()}, and may no longer be true.` : "";
  showNotices([[`The gateway is not answering.${age} This page keeps trying.`, "bad"]]);
  $("main").classList.add("gone");
  document.title = "Not answering · pca-gateway";
}

let timer, asked = 0, answeredAt = null;

async function refresh() {
  clearTimeout(timer);
  const turn = ++asked, query = choice();
  query.set("find", $("#find").value.trim());
  const live = await fetch(`live.json?${query}`, { signal: AbortSignal.timeout(PATIENCE) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  if (turn !== asked) return;
  // A tab in the background keeps its title true, at little cost to a metered link.
  timer = setTimeout(refresh, document.hidden ? 60 * EVERY : EVERY);
  if (!live) return showGone(answeredAt);
  answeredAt = new Date();
  show(live);
}

addEventListener("hashchange", async () => {
  await refresh();
  $("#detail").scrollIntoView({ block: "nearest", behavior: "smooth" });
});
document.addEventListener("visibilitychange", refresh);
$("#find").addEventListener("input", refresh);
refresh();
