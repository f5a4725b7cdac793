// Draws the report's charts from CHARTS.

const PERCENT = { range: [0, 0], label: (share) => `${number(100 * share)}%` };
const WHOLE = { ticks: (low, high, count) => roundTicks(low, high, count).filter(Number.isInteger) };

function clock(times) {
  const span = times.at(-1) - times[0], day = 86400;
  const steps = [1, 10, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, day, 2 * day, 7 * day, 14 * day, 30 * day, 91 * day];
  let step;
  return {
    ticks(low, high, count) {
      step = steps.find((each) => each * count >= span) ?? span / count;
      return multiples(low, high, step);
    },
    label(seconds) {
      const text = new Date(1000 * seconds).toISOString();
      return step >= day || seconds % day === 0 ? text.slice(0, 10) : text.slice(11, step < 60 ? 19 : 16);
    },
  };
}

function draw() {
  const { k, shares, cumulative, time, radii } = CHARTS;
  const into = (id, title, x, y, ...layers) => chart(document.getElementById(id), { title, x, y, layers });
  const numbered = (values, first = 1) => ({ x: values.map((_, at) => at + first), y: values });

  const spans = CHARTS.spans.map(([from, to]) => ({ from, to, text: "In alarm" }));
  for (const [id, name] of [["q", "Q"], ["t2", "T²"]]) {
    into(id, `${name} over time`, CHARTS.timed ? clock(time) : WHOLE, TIMES_LIMIT,
      { mark: "spans", look: "alarmed", spans },
      { mark: "line", look: "faint", x: time, y: CHARTS[id].peak },
      { mark: "line", look: "main", x: time, y: CHARTS[id].mean },
      LIMIT_RULE);
  }

  into("scree", "Scree plot", { ...WHOLE, range: [0.5, shares.length + 0.5] }, PERCENT,
    { mark: "bars", look: "main", ...numbered(shares.slice(0, k)) },
    { mark: "bars", look: "faint", ...numbered(shares.slice(k), k + 1) });
  into("cumulative", "Cumulative variance", WHOLE, { ...PERCENT, range: [0, 1] },
    { mark: "line", look: "faint", ...numbered([0, ...cumulative], 0) },
    { mark: "line", look: "main", ...numbered([0, ...cumulative.slice(0, k)], 0) });

  const angles = Array.from({ length: 65 }, (_, at) => (at * Math.PI) / 32);
  const ring = { x: angles.map((each) => radii[0] * Math.cos(each)), y: angles.map((each) => radii[1] * Math.sin(each)) };
  into("map", "Map of the scores", {}, k > 1 ? {} : TIMES_LIMIT,
    { mark: "dots", look: "main", ...CHARTS.calm },
    { mark: "dots", look: "alarmed", ...CHARTS.alarmed },
    k > 1 ? { mark: "line", look: "limit", ...ring } : LIMIT_RULE);
}

draw();
addEventListener("resize", draw);
matchMedia("print").addEventListener("change", draw);
