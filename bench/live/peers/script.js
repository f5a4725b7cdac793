// A bare MQTT.js client: node script.js PORT ROOT MODEL.json
const [port, root, model] = process.argv.slice(2);
const project = require("./project.js")(require(model).parameters);
const client = require("mqtt").connect(`mqtt://127.0.0.1:${port}`);
let batch = [];
let count = 0;

client.on("connect", () =>
  client.subscribe(`${root}/+/readings`, { qos: 1 }, () =>
    setInterval(() => {
      count += batch.length;
      if (batch.length) client.publish(`${root}/scores`, JSON.stringify(batch), { qos: 1 });
      client.publish(`${root}/count`, String(count));
      batch = [];
    }, 250),
  ),
);
client.on("message", (topic, payload) => {
  const reading = JSON.parse(payload);
  const { scores, q } = project(reading.values);
  batch.push([topic.split("/")[1], reading.ts, scores, q]);
});
