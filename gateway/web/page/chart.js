// Small SVG charts for the live page and the report. Marks get their look from classes in base.css.
"use strict";

function svg(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children); // a string becomes text, never markup
  return node;
}

function number(value, digits = 3) {
  const size = Math.abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-4)) return value.toExponential(1);
  return value.toLocaleString("en", { maximumSignificantDigits: digits });
}

function roundTicks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((each) => each * power >= rough * 0.999);
  return multiples(low, high, step);
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

// An axis is {range, log, ticks(low, high, count), label(value)}, all optional. It covers `range` and `values`.
function scale(axis, values, from, to, pad) {
  const warp = axis.log ? (value) => Math.log10(Math.max(value, 0.01)) : (value) => value;
  const known = [...(axis.range ?? []), ...values].filter(Number.isFinite).map(warp);
  let [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 1];
  const margin = (high - low) * pad || (high > low ? 0 : Math.abs(low) / 100 || 1);
  [low, high] = [axis.range?.[0] === low && !axis.log ? low : low - margin, high + margin];
  const place = (value) => Math.round(10 * (from + ((warp(value) - low) / (high - low)) * (to - from))) / 10;
  place.ticks = (count) =>
    axis.log
      ? multiples(low, high, Math.ceil((high - low) / count)).map((power) => 10 ** power)
      : (axis.ticks ?? roundTicks)(low, high, count);
  place.label = axis.label ?? ((value) => number(value, 7));
  return place;
}

// A null breaks the line. Each stretch starts with a step of no length, so that a lone point shows.
function path(xs, ys, x, y) {
  const point = (at) => `${x(xs[at])},${y(ys[at])}`;
  const step = (at) => ((ys[at - 1] ?? null) === null ? `M${point(at)}h0` : `L${point(at)}`);
  return ys.map((each, at) => (each === null ? "" : step(at))).join("");
}

const MARKS = {
  line: (layer, x, y) => [svg("path", { d: path(layer.x, layer.y, x, y) })],
  dots: (layer, x, y) => [svg("path", { d: layer.x.map((each, at) => `M${x(each)},${y(layer.y[at])}h0`).join("") })],
  bars: (layer, x, y) =>
    layer.x.map((each, at) => {
      const [left, top] = [x(each - 0.4), y(layer.y[at])];
      return svg("rect", { x: left, width: x(each + 0.4) - left, y: top, height: y(0) - top });
    }),
  rule: (layer, _x, y, box) => [
    svg("path", { d: `M${box.left},${y(layer.y[0])}H${box.right}` }),
    svg("text", { x: box.left + 6, y: y(layer.y[0]) - 5 }, layer.text ?? ""),
  ],
  // Each span is {from, to, text}; an end that is null lies outside the chart.
  spans: (layer, x, _y, box) =>
    layer.spans.flatMap(({ from, to, text }) => {
      const left = from === null ? box.left : Math.max(x(from), box.left);
      const right = to === null ? box.right : Math.min(x(to), box.right);
      const shape = { x: left, width: Math.max(right - left, 2), y: box.top, height: box.bottom - box.top };
      return right < left ? [] : [svg("rect", shape, svg("title", {}, text))];
    }),
};

// Fills `element`. Each layer is {mark, look, x, y}, and the last is on top.
function chart(element, { title, x: xAxis = {}, y: yAxis = {}, layers }) {
  const [width, height] = [element.clientWidth, element.clientHeight];
  if (width < 100) return; // hidden, or in the middle of a change of layout
  const box = { top: 6, bottom: height - 22, right: width - 16 };
  const y = scale(yAxis, layers.flatMap((layer) => layer.y ?? []), box.bottom, box.top, 0.05);
  const yTicks = y.ticks(Math.max(2, height / 26));
  box.left = Math.max(48, ...yTicks.map((tick) => 10 + 6.5 * y.label(tick).length));
  const x = scale(xAxis, layers.flatMap((layer) => layer.x ?? []), box.left, box.right, 0);
  const label = (text, attributes) => svg("text", attributes, text);
  const axes = [
    ...yTicks.flatMap((tick) => [
      svg("path", { d: `M${box.left},${y(tick)}H${box.right}` }),
      label(y.label(tick), { x: box.left - 6, y: y(tick) + 4, "text-anchor": "end" }),
    ]),
    ...x.ticks(Math.max(2, width / 95)).map((tick) =>
      label(x.label(tick), { x: x(tick), y: height - 5, "text-anchor": "middle" }),
    ),
  ];
  const marks = layers.map((layer) =>
    svg("g", { class: `${layer.mark} ${layer.look}` }, ...MARKS[layer.mark](layer, x, y, box)),
  );
  element.replaceChildren(
    svg("svg", { width, height, role: "img", "aria-label": title }, svg("g", { class: "axes" }, ...axes), ...marks),
  );
}

const TIMES_LIMIT = { log: true, range: [0.3, 10], label: (value) => `${number(value)}×` };
const LIMIT_RULE = { mark: "rule", look: "limit", y: [1], text: "limit" };
