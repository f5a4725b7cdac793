// Charts for the live page and the report, on uPlot. `plot` draws any of them, and `plotChannel` an alarm's evidence.
"use strict";

// Each look is a colour of base.css, and how opaque its lines and its areas are.
const LOOKS = {
  main: ["--blue", 1, 0.28], faint: ["--blue", 0.45, 0.16], other: ["--amber", 1, 0.2], normal: ["--green", 1, 0.17],
  gap: ["--violet", 1, 0.25], limit: ["--soft", 1, 0.15], alarmed: ["--red", 1, 0.11],
};
const FONT = "11px system-ui, sans-serif";
const DATE = "{D} {MMM}", CLOCK = "{HH}:{mm}";
// uPlot's table of labels: from this many seconds between ticks; the label; and the label where the year, month, day,
// hour, minute or second has changed. A final 1 adds those to the label rather than replacing it.
const TIME_LABELS = [
  [365 * 86400, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * 86400, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [86400, DATE, "\n{YYYY}", null, null, null, null, null, 1],
  [60, CLOCK, `\n${DATE} {YYYY}`, null, `\n${DATE}`, null, null, null, 1],
  [1, `${CLOCK}:{ss}`, `\n${DATE} {YYYY}`, null, `\n${DATE}`, null, null, null, 1],
  [0.001, ":{ss}.{fff}", `\n${DATE} ${CLOCK}`, null, `\n${DATE} ${CLOCK}`, null, `\n${CLOCK}`, null, 1],
];

function figure(value, digits = 3) {
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-5)) return value.toExponential(2);
  return (value || 0).toLocaleString("en", { maximumSignificantDigits: digits }); // never "-0"
}

// Such as "4 Jan 2027, 14:05:09". With no `timeZone` it is the browser's.
function clockTime(seconds, timeZone) {
  return new Date(1000 * seconds).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium", timeZone });
}

function colour(name, opacity = 1) {
  const hex = getComputedStyle(document.documentElement).getPropertyValue(name).trim();
  return hex + Math.round(255 * opacity).toString(16).padStart(2, "0");
}
const ink = (look) => colour(LOOKS[look][0], LOOKS[look][1]);
const wash = (look) => colour(LOOKS[look][0], LOOKS[look][2]);

// A point with no neighbour makes no line, so it is drawn as a dot.
function lonePoints(chart, series) {
  const ys = chart.data[series];
  return [...ys.keys()].filter((at) => ys[at] !== null && (ys[at - 1] ?? null) === null && (ys[at + 1] ?? null) === null);
}

const dots = (look, size, filter) => ({ show: !filter, filter, size, width: 0, fill: ink(look) });

// What each mark adds to uPlot's series.
const SERIES = {
  line: ({ look, dashed }) => ({ width: 1.5, dash: dashed ? [5, 3] : [], points: dots(look, 4, lonePoints) }),
  dots: ({ look }) => ({ paths: () => null, points: dots(look, 4) }),
  bars: ({ look }) => ({ paths: uPlot.paths.bars({ size: [0.8, 80] }), width: 0, fill: ink(look) }),
  area: ({ look }) => ({ paths: () => null, stroke: wash(look), fill: wash(look) }), // see `drawArea`
};

// uPlot's own bands are cut to the gaps of one edge only, and leave out a stretch of one point.
function drawArea(chart, lows, highs, look) {
  const { ctx, data: [xs] } = chart, half = devicePixelRatio;
  const x = (at) => chart.valToPos(xs[at], "x", true), y = (value) => chart.valToPos(value, "y", true);
  const known = (at) => at < xs.length && lows[at] !== null && highs[at] !== null;
  ctx.fillStyle = wash(look);
  ctx.beginPath();
  for (let first = 0; first < xs.length; first++) {
    if (!known(first)) continue;
    let last = first;
    while (known(last + 1)) last++;
    ctx.moveTo(x(first) - half, y(highs[first]));
    for (let at = first; at <= last; at++) ctx.lineTo(x(at), y(highs[at]));
    ctx.lineTo(x(last) + half, y(highs[last]));
    ctx.lineTo(x(last) + half, y(lows[last]));
    for (let at = last; at >= first; at--) ctx.lineTo(x(at), y(lows[at]));
    ctx.lineTo(x(first) - half, y(lows[first]));
    first = last;
  }
  ctx.fill();
}

function drawBackground(chart, { layers, spans = [], rules = [] }) {
  const { ctx, bbox: { left, top, width, height } } = chart;
  ctx.save();
  ctx.beginPath();
  ctx.rect(left, top, width, height);
  ctx.clip();
  for (const { from, to, look = "alarmed" } of spans) {
    const start = from === null ? left : chart.valToPos(from, "x", true);
    const end = to === null ? left + width : chart.valToPos(to, "x", true);
    ctx.fillStyle = wash(look);
    ctx.fillRect(start, top, Math.max(end - start, 2 * devicePixelRatio), height);
    ctx.fillStyle = ink(look);
    ctx.fillRect(start, top, Math.max(end - start, 2 * devicePixelRatio), 2 * devicePixelRatio);
  }
  let series = 1;
  for (const { mark, look } of layers) {
    if (mark === "area" && chart.series[series].show) drawArea(chart, chart.data[series], chart.data[series + 1], look);
    series += mark === "area" ? 2 : 1;
  }
  ctx.fillStyle = ink("limit");
  for (const rule of rules) ctx.fillRect(left, Math.round(chart.valToPos(rule, "y", true)), width, devicePixelRatio);
  ctx.restore();
}

// uPlot's columns. Where x jumps by more than `gap`, a row of nulls breaks every line.
function columnsOf({ x, layers, gap = Infinity, y: { log } = {} }) {
  const rows = x.flatMap((each, at) => (at && each - x[at - 1] > gap ? [null, at] : [at]));
  const drawable = (value) => (Number.isFinite(value) ? (log ? Math.max(value, 0.01) : value) : null);
  const columns = layers.flatMap((layer) => (layer.mark === "area" ? [layer.low, layer.high] : [layer.y]));
  return [
    rows.map((row, at) => (row === null ? (x[rows[at - 1]] + x[rows[at + 1]]) / 2 : x[row])),
    ...columns.map((column) => rows.map((row) => (row === null ? null : drawable(column[row])))),
  ];
}

function yRange(low, high, { y: { log, include = [] } = {}, rules = [] }) {
  const known = [low, high, ...include, ...rules].filter(Number.isFinite);
  [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [1, 1];
  if (log) return uPlot.rangeLog(low, high * 1.1, 10, true);
  // Wider than a float's last digits, or uPlot would find no ticks.
  const margin = high > low ? Math.max((high - low) * 0.06, Math.abs(high) * 1e-9) : Math.abs(high) / 100 || 1;
  return [low === 0 && include.includes(0) ? 0 : low - margin, high + margin];
}

function optionsOf(element) {
  const { layers, time = true, timeZone, unit, height = 200, sync, xLabel, y = {} } = element.spec;
  const label = y.label ?? ((value) => figure(value, 10));
  const reading = (value) => (value === null ? "–" : y.label?.(value) ?? figure(value, 5));
  const axis = { font: FONT, stroke: colour("--soft"), grid: { stroke: colour("--line"), width: 1 }, ticks: { show: false } };
  const series = layers.flatMap((layer) => {
    const own = {
      label: layer.name, class: layer.name ? layer.mark : "unlisted", stroke: ink(layer.look), points: { show: false },
      auto: !layer.cropped, value: (_, value) => reading(value), ...SERIES[layer.mark](layer),
    };
    if (layer.mark !== "area") return [own];
    const value = (chart, low, at, row) => (low === null ? "–" : `${reading(low)} to ${reading(chart.data[at + 1][row])}`);
    return [{ ...own, value }, { ...own, class: "unlisted" }];
  });
  const xValue = (_, value) => (value === null ? "" : time ? clockTime(value, timeZone) : figure(value, 10));
  const wholeTicks = (_, ticks) => ticks.map((tick) => (xLabel ? xLabel(tick) : figure(tick, 10)));
  return {
    width: element.clientWidth, height, padding: [8, 26, 0, 0],
    ...(timeZone && { tzDate: (seconds) => uPlot.tzDate(new Date(1000 * seconds), timeZone) }),
    series: [{ label: " ", class: "when", value: xValue }, ...series],
    scales: {
      x: { time, range: (_, low, high) => element.zoom ?? element.spec.range ?? (low < high ? [low, high] : [low - 1, low + 1]) },
      y: { distr: y.log ? 3 : 1, range: (_, low, high) => yRange(low, high, element.spec) },
    },
    axes: [
      { ...axis, size: time ? 36 : 24, space: 70, values: time ? TIME_LABELS : wholeTicks },
      {
        ...axis, space: 28, label: unit || undefined, labelFont: FONT, labelSize: 14,
        values: (_, ticks) => ticks.map((tick) => (tick === null ? "" : label(tick))),
        size: (_, labels) => Math.max(48, ...(labels ?? []).map((text) => 12 + 6.5 * text.length)),
        ...(y.log && { grid: { show: false } }),
      },
    ],
    cursor: {
      y: false, points: { show: false }, drag: { setScale: false, dist: 6 }, ...(sync && { sync: { key: sync } }),
      bind: { dblclick: () => () => zoom(element, null) },
    },
    hooks: { drawAxes: [(chart) => drawBackground(chart, element.spec)], setSelect: [(chart) => selected(element, chart)] },
  };
}

function selected(element, chart) {
  const { left, width } = chart.select;
  chart.setSelect({ left: 0, width: 0 }, false);
  if (width > 0) zoom(element, [chart.posToVal(left, "x"), chart.posToVal(left + width, "x")]);
}

function zoom(element, range) {
  if (element.spec.onZoom) return element.spec.onZoom(range);
  element.zoom = range;
  element.chart.setData(element.chart.data);
}

function redraw(element) {
  element.chart?.destroy();
  // An element that is hidden has no width. It is drawn when it gets one.
  element.chart = element.clientWidth ? new uPlot(optionsOf(element), columnsOf(element.spec), element) : null;
}

const resizes = new ResizeObserver((entries) => {
  // Not at once, since drawing changes the height that is being observed.
  requestAnimationFrame(() => {
    for (const { target } of entries) if (target.clientWidth !== (target.chart?.width ?? 0)) redraw(target);
  });
});
// A canvas keeps the colours that it was drawn in, and paper is always light.
for (const query of ["print", "(prefers-color-scheme: dark)"]) {
  matchMedia(query).addEventListener("change", () => document.querySelectorAll(".plot").forEach(redraw));
}

// Draws into `element`, or updates what it shows. Dragging zooms in, and a double click out. `spec` has:
//   title      What a screen reader says.
//   x          Ascending. Epoch seconds, shown as clock time in `timeZone` (by default the browser's); or with
//              `time: false` plain numbers, whose ticks `xLabel(value)` may word.
//   layers     {mark: "line", "dots" or "bars", y} or {mark: "area", low, high}, each with a `look` from LOOKS and a
//              `name` for the legend. Each array is as long as x, with null for no value. A line may be `dashed`.
//              The y axis does not stretch for a layer that is `cropped`.
// and may have:
//   gap        Points further apart than this are not joined.
//   spans      Shaded: [{from, to, look}]. An end that is null lies outside the chart.
//   rules      The y of horizontal lines.
//   range      [from, to] of x.
//   unit, y    The axis's caption, and {log, include: [values that it must cover], label(value)}.
//   height     In pixels.
//   sync       Charts with the same key share a cursor.
//   onZoom     Called with [from, to], or null for out, instead of zooming the data at hand.
function plot(element, spec) {
  const shape = JSON.stringify([spec.title, spec.unit, spec.layers.map((layer) => [layer.mark, layer.name])]);
  const same = element.chart && element.shape === shape;
  Object.assign(element, { spec, shape, role: "img", ariaLabel: spec.title });
  element.classList.add("plot");
  resizes.observe(element);
  if (same) element.chart.setData(columnsOf(spec));
  else redraw(element);
}

function quantile(values, share) {
  const known = values.filter(Number.isFinite).sort((one, other) => one - other);
  return known[Math.floor(share * known.length)];
}

// One channel: `measured`, and where they are known its `least` and `most` within each point, what was `expected`,
// and the normal band from `low` to `high`. With `difference`, all are drawn less the expected value, which shows a
// small fault on a channel that swings widely. The rest is as for `plot`.
function plotChannel(element, { name, measured, least, most, expected, low, high, difference, ...spec }) {
  const any = (values) => values?.some((value) => value !== null);
  const shown = (values) =>
    difference ? values.map((value, at) => (value === null || expected[at] === null ? null : value - expected[at])) : values;
  const layers = [
    any(low) && { mark: "area", look: "normal", name: "normal band", low: shown(low), high: shown(high), cropped: true },
    any(least) && { mark: "area", look: "main", name: "lowest to highest", low: shown(least), high: shown(most) },
    any(expected) && !difference && { mark: "line", look: "normal", name: "expected", y: expected, dashed: true },
    { mark: "line", look: "main", name: difference ? "measured minus expected" : "measured", y: shown(measured) },
  ].filter(Boolean);
  const title = difference ? `${name}, measured minus expected` : `${name}, measured and expected`;
  // The band flares when a machine starts or stops, and would squash all else.
  const include = any(low) ? [quantile(shown(low), 0.2), quantile(shown(high), 0.8)] : [];
  plot(element, { title, layers, rules: difference ? [0] : [], y: { include }, ...spec });
}

// For Q and T², as multiples of their limits: plot(element, {...TIMES_THE_LIMIT, title, x, layers}).
const TIMES_THE_LIMIT = { y: { log: true, include: [0.3, 3], label: (value) => `${figure(value)}×` }, rules: [1] };
