// A bare MQTT.js client: node script.js PORT MODEL.json
const project = require("./project.js")(require(process.argv[3]).parameters);
const client = require("mqtt").connect(`mqtt://127.0.0.1:${process.argv[2]}`);
let batch = [];
let count = 0;

client.on("connect", () =>
  client.subscribe("sensors/+/readings", { qos: 1 }, () =>
    setInterval(() => {
      count += batch.length;
      if (batch.length) client.publish("peer/scores", JSON.stringify(batch), { qos: 1 });
      client.publish("peer/count", String(count));
      batch = [];
    }, 250),
  ),
);
client.on("message", (topic, payload) => {
  const reading = JSON.parse(payload);
  const { scores, q } = project(reading.values);
  batch.push([topic.split("/")[1], reading.ts, scores, q]);
});
