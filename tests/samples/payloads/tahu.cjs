// Writes the messages of the tahu_* cases with Eclipse Tahu's own encoder.
// Run: npm install --no-save sparkplug-payload@1.0.3 && node tests/samples/payloads/tahu.cjs
const fs = require("node:fs");
const path = require("node:path");
const zlib = require("node:zlib");
const { encodePayload } = require("sparkplug-payload").get("spBv1.0");

const START = 1773129600000;
const metric = (name, type, value, more) => ({ name, type, value, ...more });
const quality = (value) => ({ properties: { Quality: { type: "Int32", value } } });
const motor = (metrics, more) => ({ templateRef: "Motor", isDefinition: false, metrics, ...more });

// Each step is a kind of message and its metrics. They are 10 seconds apart, after the node's birth.
function write(name, steps, wrap = (payload) => payload) {
  const definition = { isDefinition: true, metrics: [metric("amps", "Float", 0)] };
  const birth = [
    metric("bdSeq", "UInt64", 3),
    metric("Node Control/Rebirth", "Boolean", false),
    metric("Motor", "Template", definition),
  ];
  const lines = [["NBIRTH", birth], ...steps].map(([kind, metrics], at) => {
    const payload = wrap({ timestamp: START + 10000 * (at - 1), seq: (254 + at) % 256, metrics }, at);
    const topic = `spBv1.0/plant/${kind}/edge${kind.startsWith("D") ? "/pump07" : ""}`;
    return `${topic}\t${Buffer.from(encodePayload(payload)).toString("hex")}\n`;
  });
  fs.writeFileSync(path.join(__dirname, name, "messages.txt"), lines.join(""));
}

const types = [
  metric("i8", "Int8", -5),
  metric("i16", "Int16", -300),
  metric("i32", "Int32", -70000),
  metric("i64", "Int64", -5000000000),
  metric("u8", "UInt8", 200),
  metric("u32", "UInt32", 4000000000),
  metric("u64", "UInt64", 5000000000),
  metric("f", "Float", 1.5),
  metric("d", "Double", 2.25),
  metric("mode", "String", "auto"),
  metric("serviced", "DateTime", START),
];
write("tahu_types", [
  ["DBIRTH", types],
  ["DDATA", [metric("i8", "Int8", 7), metric("f", "Float", null), metric("d", "Double", 0, quality(0))]],
  ["DDATA", [metric("f", "Float", 3, quality(192)), metric("u8", "UInt8", 9, { isHistorical: true })]],
]);

const bearing = (temp) => metric("bearing", "Template", motor([metric("temp", "Double", temp)]));
write("tahu_templates", [
  [
    "DBIRTH",
    [
      metric("flow", "Double", 41.5, { alias: 1 }),
      metric("drive", "Template", motor([metric("amps", "Float", 12.5), bearing(58.25)]), { alias: 2 }),
    ],
  ],
  ["DDATA", [metric(undefined, "Template", motor([metric("amps", "Float", 13)]), { alias: 2 })]],
  ["DDATA", [metric("drive", "Template", motor([bearing(60)])), metric(undefined, "Double", 42, { alias: 1 })]],
]);

// The wrapper that Tahu's clients put around a compressed payload. DEFLATE is the default.
function compressed(payload, at) {
  const body = (at % 2 ? zlib.gzipSync : zlib.deflateSync)(encodePayload(payload));
  return { uuid: "SPBV1.0_COMPRESSED", body, metrics: at % 2 ? [metric("algorithm", "String", "GZIP")] : [] };
}
const steps = [
  ["DBIRTH", [metric("flow", "Double", 41.5, { alias: 1 }), metric("temp", "Double", 58.25, { alias: 2 })]],
  ["DDATA", [metric(undefined, "Double", 42, { alias: 1 })]],
  ["DDATA", [metric(undefined, "Double", 60, { alias: 2 })]],
];
write("tahu_compressed", steps, compressed);
