// Draws the report's charts from CHARTS.

const byId = (id) => document.getElementById(id);
const whole = (value) => (Number.isInteger(value) ? figure(value, 10) : "");

function drawAlarms() {
  const { axis, time, unexplained, catches, incidents, alarms } = CHARTS;
  if (byId("timeline")) {
    const bars = (look, name, counts) => ({ mark: "bars", look, name, y: counts.map((count) => count || null) });
    const all = catches.map((count, at) => count && count + unexplained[at]); // behind the others, so on top of them
    const layers = [...(incidents.length ? [bars("normal", "catches", all)] : []), bars("alarmed", "alarms that count", unexplained)];
    const y = { include: [0, 2], label: whole };
    plot(byId("timeline"), { ...axis, title: "Alarms standing", x: time, layers, spans: incidents, y, height: 110 });
  }
  document.querySelectorAll(".alarm").forEach((element, at) => {
    const { half_width: half, ...alarm } = alarms[at];
    const edge = (sign) => alarm.expected.map((value, row) => (value === null ? null : value + sign * half[row]));
    const spec = { ...axis, ...alarm, low: edge(-1), high: edge(1), sync: `alarm ${at}` };
    plotChannel(element.querySelector(".values"), spec);
    // The lowest and highest values are left out here, since the expected value moves as much within a point.
    const difference = { ...spec, difference: true, least: undefined, most: undefined };
    if (alarm.expected.some((value) => value !== null)) plotChannel(element.querySelector(".difference"), difference);
  });
}

function drawModel() {
  const { axis, time, means, peaks, k, shares, cumulative, dots, radii } = CHARTS;
  [["q", "Q"], ["t2", "T²"]].forEach(([id, name], at) => {
    const layers = [
      { mark: "line", look: "faint", name: "peak", y: peaks[at] },
      { mark: "line", look: "main", name: "mean", y: means[at] },
    ];
    plot(byId(id), { ...axis, ...TIMES_THE_LIMIT, title: `${name} over time`, x: time, layers });
  });

  plot(byId("scree"), {
    title: "Scree plot", time: false, x: shares.map((_, at) => at + 1), range: [0.5, shares.length + 0.5], xLabel: whole,
    y: { include: [0, 1], label: (share) => `${figure(100 * share)}%` }, height: 260,
    layers: [
      { mark: "bars", look: "main", name: "kept", y: shares.map((share, at) => (at < k ? share : null)) },
      { mark: "bars", look: "faint", name: "dropped", y: shares.map((share, at) => (at < k ? null : share)) },
      { mark: "line", look: "other", name: "cumulative", y: cumulative },
    ],
  });

  // Each point is [x, y, the layer that it belongs to]. uPlot wants one ascending x for all layers.
  const angles = Array.from({ length: k > 1 ? 120 : 0 }, (_, at) => (at * Math.PI) / 60);
  const points = [
    ...dots.x.map((x, at) => [x, dots.y[at], dots.alarmed[at]]),
    ...angles.map((angle) => [radii[0] * Math.cos(angle), radii[1] * Math.sin(angle), 2]),
  ].sort((one, other) => one[0] - other[0]);
  const layers = [["faint", "calm"], ["alarmed", "in alarm"], ["limit", k > 1 ? "ring" : ""]].map(([look, name], at) => (
    { mark: "dots", look, name, y: points.map(([, y, layer]) => (layer === at ? y : null)) }
  ));
  const map = { title: "Map of the scores", time: false, x: points.map(([x]) => x), layers, height: 260 };
  plot(byId("map"), k > 1 ? map : { ...map, ...TIMES_THE_LIMIT });
}

// Paper cannot be unfolded, so all that is folded away is opened and drawn for it.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  for (const each of folded) each.open = true;
  document.querySelectorAll(".plot").forEach(redraw);
  addEventListener("afterprint", () => { for (const each of folded) each.open = false; }, { once: true });
});

drawAlarms();
drawModel();
