// What the live page's parts share. Names and messages only ever go into the page as text.

const PATIENCE = 10000; // milliseconds

export const TONES = {
  alarm: "bad", degraded: "warn", silent: "warn", learning: "info", normal: "good", stopped: "idle",
  scoring: "good", waiting: "warn", starting: "idle",
};
// Each kind of alarm in plain words, and what to do about it.
export const KINDS = {
  bias: ["Too high or low", "Compare it with a reference. If the sensor is right, the machine has changed at that spot."],
  process: ["Machine changed", "Look at the machine, starting with the channels named."],
  rule: ["Rule", ""],
  noise: ["Noisy", "Check mounting, earthing and wiring. Look for vibration or cavitation."],
  stuck: ["Stuck", "Check the transmitter, a blocked line, or a PLC that holds its last value."],
  missing: ["Missing values", "Check the sensor, and its field in the payload."],
  silent: ["Silent", "Check the device's power and its link."],
  spike: ["Spike", "If it recurs, check connectors, shielding and supply."],
  drift: ["Out of range", "Look for a blockage or a loss of cooling. If the season explains it, fit a new version."],
  novel: ["New running", "Nothing needs doing, if you know why."],
  residual: ["Q over its limit", ""],
  distance: ["T² over its limit", ""],
};

export const $ = (selector, within = document) => within.querySelector(selector);
export const count = (value) => value.toLocaleString("en");
export const counted = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

export function duration(seconds) {
  const [size, unit] = [[86400, "days"], [3600, "h"], [60, "min"]].find(([each]) => seconds >= 2 * each) ?? [1, "s"];
  const length = Math.max(seconds, 0) / size;
  return `${length < 10 ? figure(length, 2) : count(Math.round(length))} ${unit}`;
}

// The address after its "#" holds all that the user has chosen, so that a link, a reload and Back show the same.
export const chosen = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const encoded = (fields) => `${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
export const link = (changes) => `#${encoded({ ...chosen(), ...changes })}`;
export const NO_TIME = { from: "", to: "", last: "" };
export const NO_CHART = { alarm: "", device: "", channel: "", ...NO_TIME };

export function filters() {
  const { text, show, kind, on, rows } = chosen();
  return { text, show, kind, on, rows };
}

// Rejects with the gateway's own words, if it has answered.
export async function ask(path, fields) {
  const response = await fetch(`${path}?${encoded(fields)}`, { signal: AbortSignal.timeout(PATIENCE) });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { answered: true });
  return response.json();
}

// Nodes are kept where they can be, so that an update does not undo a selection, the focus or a click.
export function say(node, text, tone) {
  if (node.textContent !== text) node.textContent = text;
  if (tone !== undefined) node.dataset.tone = tone;
}

export function list(parent, template, items, keyOf, show) {
  const kept = new Map([...parent.children].map((node) => [node.key, node]));
  items.forEach((item, at) => {
    const key = keyOf(item, at);
    const node = kept.get(key) ?? $(template).content.firstElementChild.cloneNode(true);
    node.key = key;
    show(node, item);
    if (parent.children[at] !== node) parent.insertBefore(node, parent.children[at] ?? null);
  });
  while (parent.children.length > items.length) parent.lastElementChild.remove();
}

// `options` are [value, text].
export function offer(menu, options) {
  list(menu, "#option-row", options, ([value]) => value, (node, [value, text]) => {
    node.value = value;
    say(node, text);
  });
}

// Nothing is green, or called normal, while the gateway cannot see it.
export function showCondition(pill, { condition, shelved }, watching) {
  const unseen = !watching && ["normal", "stopped"].includes(condition);
  const text = unseen ? "not watched" : shelved ? `${condition}, shelved` : condition;
  say(pill, text, unseen || shelved ? "idle" : TONES[condition]);
}
