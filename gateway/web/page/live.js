// The live page's start: it asks for the present once a second, and for the past and the charts when they may have changed.

import { showActions } from "./actions.js";
import { $, ask, chosen, encoded, filters, link, say } from "./common.js";
import { showDetail, showHeading } from "./detail.js";
import { showAlarms, showDevices } from "./lists.js";
import { showGone, showSummary } from "./summary.js";

const SECOND = 1000, SEARCHES = ["find", "text", "show", "kind"];
let live, view, past = { rows: [] }, answeredAt;
// Until the user chooses, the page does.
let followed = {};
const seen = new Set();

// A cleared alarm stays in view until a new one is raised, so that the chart never jumps away from its reader.
function follow({ active: { rows }, devices }) {
  const urgent = rows.filter((row) => row.severity !== "advisory" && row.state !== "shelved");
  const fresh = urgent.find((row) => !seen.has(row.id));
  if (fresh && !urgent.some((row) => row.id === followed.alarm)) followed = { alarm: fresh.id };
  else if (!followed.alarm && !followed.device) followed = { device: devices[0]?.name };
  seen.clear();
  for (const row of urgent) seen.add(row.id);
}

function chartFields() {
  const { alarm, device, channel, from, to, last } = chosen();
  const [begin, end] = [from, to].map((time) => Date.parse(time) / 1000);
  return { ...(alarm || device ? { alarm, device } : followed), channel, begin, end, last, ratios: $("#statistics").open };
}

// Returns a function to call often. It calls `load` at once when the fields change, soon after the alarm log has
// changed, and otherwise after as many milliseconds as `load` has returned. Only the latest answer is shown.
function loader(load) {
  let asked, revision, askedAt, wait, turn = 0, busy = false;
  return async (fields) => {
    const waited = performance.now() - askedAt;
    if (encoded(fields) === asked && (busy || waited < (live.revision === revision ? wait : 2 * SECOND))) return;
    const own = ++turn;
    [asked, revision, askedAt, busy] = [encoded(fields), live.revision, performance.now(), true];
    const next = await load(fields, () => own === turn);
    if (own === turn) [wait, busy] = [next, false];
  };
}

const loadPast = loader(async (fields, latest) => {
  const answer = await ask("past.json", fields).catch((error) => ({ rows: past.rows, problem: error.message }));
  if (!latest()) return;
  past = answer;
  showLists();
  return past.problem ? 2 * SECOND : Infinity;
});

let scrollWanted = Boolean(chosen().alarm || chosen().device);

const loadChart = loader(async (fields, latest) => {
  const before = view, failed = (error) => ({ missing: error.answered ? error.message : "The chart did not load. Trying again." });
  const answer = fields.alarm || fields.device ? await ask("chart.json", fields).catch(failed) : null;
  if (!latest()) return;
  view = answer;
  showDetail(view);
  showLists();
  if (scrollWanted && $("#detail").getBoundingClientRect().left < innerWidth / 4) $("#detail").scrollIntoView();
  scrollWanted = false;
  if (!view?.range || !view.values.x.length) return 2 * SECOND;
  // As often as the newest readings make a visible difference.
  const moved = view.newest - (before?.newest ?? 0), [begin, end] = view.range;
  return (view.newest < end + moved && moved > (end - begin) / 1000 ? 1.5 : 10) * SECOND;
});

function showLists() {
  showAlarms(live.active, past, view?.alarm?.id);
  showDevices(live, view?.device, live.watching);
  showHeading(view, live.watching);
  showActions(view, live);
}

let timer, turn = 0;

async function refresh() {
  clearTimeout(timer);
  const own = ++turn;
  const answer = await ask("live.json", { find: chosen().find, ...filters() }).catch((error) => error);
  if (own !== turn) return;
  // A tab in the background keeps its title true, at little cost to a metered link.
  timer = setTimeout(refresh, document.hidden ? 60 * SECOND : SECOND);
  if (answer instanceof Error) return showGone(answer, answeredAt);
  [live, answeredAt] = [answer, Date.now()];
  $("main").hidden = false;
  $("main").classList.remove("gone");
  follow(live);
  showSummary(live);
  showLists();
  if (document.hidden) return;
  loadChart(chartFields());
  loadPast(filters());
}

function showSearches() {
  for (const name of SEARCHES) $(`#${name}`).value = chosen()[name] ?? "";
}

for (const name of SEARCHES) {
  $(`#${name}`).addEventListener("input", ({ target }) => {
    // In place, or Back would undo a search letter by letter.
    history.replaceState(null, "", link({ [name]: target.value, ...(name === "kind" && { on: "" }) }));
    refresh();
  });
}
addEventListener("hashchange", () => {
  const { alarm = "", device = view?.device } = chosen();
  const other = chosen().alarm || chosen().device ? alarm !== (view?.alarm?.id ?? "") || device !== view?.device : false;
  if (other) say($("#done"), "");
  scrollWanted = other;
  showSearches();
  refresh();
});
$("#follow").addEventListener("click", () => {
  followed = {};
  seen.clear();
});
$("#statistics").addEventListener("toggle", refresh);
document.addEventListener("visibilitychange", refresh);
showSearches();
refresh();
