// The live page's view of one device or one alarm, from chart.json.

import { $, KINDS, NO_TIME, chosen, duration, joined, link, list, offer, say, showCondition } from "./common.js";
import { story, toneOf } from "./lists.js";

const ACTIONS = {
  ack: "Acknowledged", shelve: "Shelved", unshelve: "Shelf ended", rebaseline: "Taken as normal", forget: "Forgotten",
};
const seconds = (text) => Date.parse(text) / 1000;
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

export const scopeOf = ({ kind, channel }) => `${kind ?? "all"} alarms${channel ? ` on ${channel}` : ""}`;

// A link from the view names its subject, even if the page chose that.
function linkFrom(view, changes) {
  return link({ alarm: view.alarm?.id, device: view.device, channel: view.channel, ...changes });
}

function between([from, to]) {
  const text = (time) => new Date(1000 * time).toISOString().replace(".000", "");
  return { last: "", from: text(Math.floor(from)), to: text(Math.ceil(to)) };
}

function showFault({ alarm }) {
  $("#fault").hidden = $("#record").hidden = !alarm;
  if (!alarm) return;
  $("#fault").dataset.tone = toneOf(alarm);
  say($("#fault strong"), `${alarm.headline.replace(/^(it|the) /, (word) => word[0].toUpperCase() + word.slice(1))}.`);
  say($("#fault .soft"), story(alarm));
  say($("#advice"), alarm.cleared ? "" : (KINDS[alarm.kind]?.[1] ?? ""));
  const entries = [
    ...alarm.events.map(({ time, state, text }) => [time, `${state === "raised" ? "Raised" : "Cleared"}. ${text}`]),
    ...alarm.actions.map(({ what, user, time, until, note }) => [
      seconds(time),
      `${ACTIONS[what] ?? what}${until ? ` until ${clockTime(seconds(until))}` : ""} by ${user}${note ? `: ${note}` : "."}`,
    ]),
  ].sort(([one], [other]) => one - other);
  list($("#entries"), "#entry-row", entries, (_, at) => at, (node, [time, text]) => {
    say($(".when", node), clockTime(time));
    say($(".message", node), text);
  });
}

function showTimes(view) {
  const { last, from } = chosen(), [begin, end] = view.range, length = end - begin;
  Object.assign($("#whole"), { hidden: !view.alarm, href: linkFrom(view, NO_TIME), ariaCurrent: !last && !from });
  for (const node of document.querySelectorAll("[data-last]")) {
    node.href = linkFrom(view, { ...NO_TIME, last: node.dataset.last });
    node.ariaCurrent = node.dataset.last === last;
  }
  for (const node of document.querySelectorAll("[data-move]")) {
    const [left, right] = node.dataset.move.split(" ").map(Number); // shares of the length by which each end moves
    node.href = linkFrom(view, between([begin + left * length, end + right * length]));
  }
  const known = view.values.measured.some((value) => value !== null);
  const lacking = view.channels.includes(view.channel) ? "No readings in this time." : `It has no channel “${view.channel}”.`;
  say($("#period"), `${clockTime(begin)} to ${clockTime(end)}, ${ZONE}. ${known ? "" : lacking}`);
}

function showCharts(view) {
  const { values, channel, unit, spans, range, rules, ratios } = view;
  const onZoom = (times) => location.assign(linkFrom(view, times ? between(times) : NO_TIME));
  const shared = { spans, range, onZoom, sync: "detail" };
  plotChannel($("#values"), { ...shared, ...values, name: channel, unit, rules, height: 240 });
  const expects = values.expected?.some((value) => value !== null);
  $("#beside-expected").hidden = !expects;
  if (expects) {
    // The extremes of a point are those of a machine that starts and stops, and say nothing beside one expected value.
    const { least, most, ...means } = values;
    plotChannel($("#difference"), { ...shared, ...means, name: channel, unit, height: 170, difference: true });
  }
  ratios?.forEach(({ x, measured, most }, at) => {
    const name = ["Q", "T²"][at];
    const layers = [
      { mark: "line", look: "faint", name: "highest", y: most ?? measured },
      { mark: "line", look: "main", name: `${name} over its limit`, y: measured },
    ];
    plot($(["#q", "#t2"][at]), { ...shared, ...TIMES_THE_LIMIT, title: `${name} over its limit`, x, layers, height: 150 });
  });
}

export function showHeading(view, watching) {
  if (!view || view.missing) return;
  if (view.condition) showCondition($("#device-condition"), view, watching);
  else say($("#device-condition"), "no longer watched", "idle");
  const age = Date.now() / 1000 - view.newest;
  const when = age > -5 && age < 3600 ? `${duration(Math.round(age))} ago` : view.newest && clockTime(view.newest);
  say($("#heard"), joined(view.model, view.newest === null ? view.condition && "no readings kept yet" : `last reading ${when}`));
}

export function showDetail(view) {
  $("#detail").hidden = !view;
  if (!view) return;
  $("#missing").hidden = !view.missing;
  $("#found").hidden = Boolean(view.missing);
  if (view.missing) return say($("#missing"), view.missing);
  say($("#detail h2"), view.device);
  $("#follow").hidden = !chosen().device && !chosen().alarm;
  const shelf = (each) => `Shelved by ${each.user} until ${clockTime(seconds(each.until))}: ${scopeOf(each)}.`;
  say($("#shelves"), view.shelves.map(shelf).join(" "));
  showFault(view);

  $("#charts").hidden = !view.channels.length;
  if (!view.channels.length) return;
  const menu = $("#channel");
  offer(menu, [...new Set([...view.channels, view.channel])].map((name) => [name, name]));
  if (menu.value !== view.channel) menu.value = view.channel;
  menu.onchange = () => location.assign(linkFrom(view, { channel: menu.value }));
  showTimes(view);
  showCharts(view);
}
