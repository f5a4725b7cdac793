// Acknowledging, shelving and "this is normal". With no operator's password, the page shows the command instead.

import { $, offer, say } from "./common.js";
import { scopeOf } from "./detail.js";

const WORDS = {
  ack: ["Acknowledge", "This tells everyone that the alarm has been seen. It stays active until the fault has gone."],
  shelve: ["Shelve", "For that time, these alarms are logged but not sent to anyone."],
  unshelve: ["End a shelf", "Alarms that it has held back are sent now, if they are still active."],
  rebaseline: ["This is normal", "What it reads now becomes its normal, so a real fault would be hidden. Do this after a repair, a new sensor or a new way of running."],
};
const dialog = $("dialog"), form = $("form"), fields = form.elements;
let subject, gateway, action, scopes;

// For a POSIX shell, whatever a device has called itself.
const quoted = (word) => (/^[\w@+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function scopesOf({ alarm, channel, shelves }) {
  if (action === "unshelve") return shelves.map(({ kind, channel }) => ({ kind, channel }));
  const own = alarm ? alarm.channel : channel;
  if (action === "rebaseline") return own ? [{ channel: own }, {}] : [{}];
  return [own && { channel: own }, alarm && { kind: alarm.kind }, {}].filter(Boolean);
}

function request() {
  const { device, alarm } = subject, note = fields.note.value;
  if (action === "ack") return { action, id: alarm.id, note };
  const scope = scopes[fields.scope.value];
  if (action === "rebaseline") return { action, device, ...scope, note };
  return { action: "shelve", device, ...scope, seconds: action === "shelve" ? Number(fields.seconds.value) : 0, note };
}

function showCommand() {
  const { action, id, device, channel, kind, seconds, note } = request();
  const length = seconds === undefined ? "" : seconds ? `${seconds / 3600}h` : "0";
  const flags = Object.entries({ for: length, channel, kind, note }).filter(([, value]) => value);
  const options = [...flags.map(([name, value]) => `--${name} ${quoted(value)}`), gateway.state_flag];
  const name = quoted(id ?? device);
  const words = device?.startsWith("-") ? [...options, "--", name] : [name, ...options];
  say($("#command"), ["pca-gateway", action, ...words].join(" "));
}

function open(view, live, chosenAction) {
  [subject, gateway, action] = [view, live.gateway, chosenAction];
  scopes = scopesOf(view);
  say($("h2", form), `${WORDS[action][0]}: ${view.device}`);
  say($("#effect"), WORDS[action][1]);
  const text = (scope) => (action === "rebaseline" ? (scope.channel ?? "every channel") : scopeOf(scope));
  offer(fields.scope, scopes.map((scope, at) => [at, text(scope)]));
  fields.scope.selectedIndex = 0;
  fields.note.value = "";
  fields.scope.parentNode.hidden = action === "ack";
  fields.seconds.parentNode.hidden = action !== "shelve";
  $("#signed").hidden = $("#confirm").hidden = $("#confirm").disabled = !live.acts;
  $("#read-only").hidden = live.acts;
  $("#refusal").hidden = true;
  showCommand();
  dialog.showModal();
}

export function showActions(view, live) {
  if (!view || view.missing) return;
  const { alarm, condition, shelves } = view, current = condition && view.model.includes("@") && !alarm?.cleared;
  const offered = {
    ack: alarm?.state.endsWith("unacknowledged"),
    shelve: condition,
    unshelve: condition && shelves.length,
    rebaseline: current && !["silent", "rule"].includes(alarm?.kind),
  };
  for (const button of document.querySelectorAll("#actions button")) {
    button.hidden = !offered[button.value];
    button.onclick = () => open(view, live, button.value);
  }
}

// The name and the password stay in the form until the page is closed or reloaded, and are stored nowhere.
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  $("#confirm").disabled = true;
  const body = JSON.stringify({ ...request(), user: fields.user.value, password: fields.password.value });
  const [done, text] = await fetch("action", { method: "POST", headers: { "Content-Type": "application/json" }, body })
    .then(async (response) => [response.ok, await response.text()])
    .catch(() => [false, "The gateway did not answer, so this may not have been done."]);
  $("#confirm").disabled = false;
  $("#refusal").hidden = done;
  say($(done ? "#done" : "#refusal"), text);
  if (done) dialog.close();
});
form.addEventListener("input", showCommand);
$("#close").addEventListener("click", () => dialog.close());
