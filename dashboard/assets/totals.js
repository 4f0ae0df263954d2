// The tiles. The server keeps only totals, so recent figures are differences between samples.

const REFRESH_MS = 1000, RATE_MS = 5000, QUANTILE_MS = 60000, CHART_MS = 300000;

let samples = []; // {at, stats, readings}, oldest first

// With no earlier sample in the window, as after a pause, there is no figure.
function windowOf(ms) {
  const last = samples.at(-1);
  const first = samples.find((s) => last.at - s.at <= ms + REFRESH_MS / 2);
  return first === last ? [] : [first, last];
}

// A tile's reading is a list of {value, text}, one for each line of its chart. It is empty if there is no figure.
const gauge = (field, format = count) => (stats) => [{ value: stats[field], text: format(stats[field]) }];

const perSecond = (field) => () => {
  const [a, b] = windowOf(RATE_MS);
  const value = a && (b.stats[field] - a.stats[field]) / ((b.at - a.at) / 1000);
  return a ? [{ value, text: count(value) }] : [];
};

const percentiles = (field) => () => {
  const [a, b] = windowOf(QUANTILE_MS).map((s) => s.stats[field]);
  return a && b.count > a.count ? [50, 99].map((p) => percentile(a, b, p)) : [];
};

// A histogram knows only the bucket that a percentile is in, so that is what the text says.
function percentile(a, b, p) {
  const rank = (p / 100) * (b.count - a.count);
  let lower = 0, below = 0;
  for (const [i, bucket] of b.buckets.entries()) {
    const n = bucket.count - (a.buckets[i]?.count ?? 0), upper = bucket.upper_bound_seconds;
    if (n >= rank) return { p, value: lower + ((upper - lower) * (rank - below)) / (n - below), text: between(lower, upper) };
    [lower, below] = [upper, n];
  }
  return { p, value: lower, text: `over ${duration(lower)}` };
}

function between(lower, upper) {
  const [from, to] = [duration(lower), duration(upper)];
  if (lower === 0) return upper === 0 ? "0" : `under ${to}`;
  return `${from.split(" ")[1] === to.split(" ")[1] && upper < 60 ? from.split(" ")[0] : from}–${to}`;
}

const tiles = [
  { id: "in-use", name: "Keys in use", read: gauge("keys") },
  { id: "holders", name: "Holders", read: gauge("holders") },
  { id: "waiters", name: "Waiters", tone: "wait", read: gauge("waiters") },
  { id: "oldest-wait", name: "Oldest wait", tone: "wait", read: gauge("oldest_wait_seconds", duration) },
  { id: "grants", name: "Grants / s", read: perSecond("granted") },
  { id: "hold", name: "Hold (est.)", read: percentiles("hold_time") },
  { id: "wait", name: "Wait (est.)", tone: "wait", read: percentiles("wait_time") },
  { id: "failed-wait", name: "Failed wait (est.)", tone: "bad", read: percentiles("failed_wait_time") },
  { id: "timeouts", name: "Timeouts / s", tone: "bad", read: perSecond("timed_out") },
  { id: "rejections", name: "Rejections / s", tone: "bad", read: perSecond("rejected") },
  { id: "pending", name: "Waiting for the store", tone: "wait", cluster: true, read: gauge("pending") },
  { id: "lost", name: "Holds lost, in all", tone: "bad", cluster: true, read: gauge("lost") },
];
let onCluster = false;

function addSample({ stats, fresh_for_seconds }) {
  const at = performance.now(), before = samples.at(-1)?.stats;
  const restarted = before && ["granted", "timed_out", "rejected"].some((f) => stats[f] < before[f]);
  samples = restarted ? [] : samples.filter((s) => at - s.at <= CHART_MS);
  const sample = { at, stats };
  samples.push(sample);
  sample.readings = tiles.map((tile) => tile.read(stats));
  onCluster = fresh_for_seconds > 0;
}

function chart(index) {
  const svg = (tag, attributes) => set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  const last = samples.at(-1), span = Math.max(last.at - samples[0].at, 30000);
  const lines = [0, 1].map((line) => samples.filter((s) => s.readings[index][line]).map((s) => [s.at, s.readings[index][line].value]));
  const top = Math.max(0, ...lines.flat().map(([, value]) => value)) || 1;
  const picture = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true });
  for (const points of lines.filter((line) => line.length).reverse()) {
    const steps = points.map(([at, value], i) =>
      `${i && at - points[i - 1][0] <= RATE_MS ? "L" : "M"}${100 - (100 * (last.at - at)) / span},${100 - (100 * value) / top}`);
    picture.append(svg("path", { d: steps.join("") }));
  }
  return picture;
}

function drawTiles() {
  $("scope").hidden = !onCluster;
  $("tiles").classList.toggle("cluster", onCluster);
  patch($("tiles"), ...tiles.map(({ id, name, tone = "", cluster }, i) => {
    const lines = samples.at(-1).readings[i].map(({ p, text }) => (p ? el("span", "range", el("small", "quiet", `p${p} `), text) : text));
    const flat = samples.every((s) => !s.readings[i].some(({ value }) => value));
    return (onCluster || !cluster) &&
      el("div", `tile ${flat ? "flat" : tone}`, el("h2", "", name), set(el("p", "", ...(lines.length ? lines : ["–"])), { id }), chart(i));
  }));
}
