"use strict";
// Keys and labels reach the page only as text nodes, through el.

const REFRESH_MS = 1000, GIVE_UP_MS = 5000;
const RATE_MS = 5000, QUANTILE_MS = 60000, CHART_MS = 300000;
const FOLDED = 5; // tickets listed before "show all"

const $ = (id) => document.getElementById(id);
const source = new URL(location.href);
source.searchParams.set("format", "json");
source.username = source.password = ""; // fetch refuses a URL with credentials

let report = null; // the latest answer
let samples = []; // {at, stats, points}, oldest first
let paused = false;
let failure = "";
let lastAnswer = null;
const unfolded = new Set();

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

const count = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

function duration(s) {
  if (s === 0) return "0";
  if (s < 1e-3) return `${count(s * 1e6)} µs`;
  if (s < 1) return `${count(s * 1e3)} ms`;
  if (s < 60) return `${count(s)} s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${Math.floor(s % 60)}s`;
  return `${Math.floor(s / 3600)}h ${Math.floor((s % 3600) / 60)}m`;
}

// The server keeps only totals, so recent figures are differences between samples.
// With no earlier sample in the window, as after a pause, there is no figure.
function windowOf(ms) {
  const last = samples.at(-1);
  const first = samples.find((s) => last.at - s.at <= ms + REFRESH_MS / 2);
  return first === last ? null : [first, last];
}

function rate(field) {
  const [a, b] = windowOf(RATE_MS) ?? [];
  return a ? (b.stats[field] - a.stats[field]) / ((b.at - a.at) / 1000) : null;
}

function quantile(field, q) {
  const [a, b] = windowOf(QUANTILE_MS)?.map((s) => s.stats[field]) ?? [];
  if (!a || a.count === b.count) return null;
  const rank = q * (b.count - a.count);
  let lower = 0, below = 0;
  for (const [i, bucket] of b.buckets.entries()) {
    const n = bucket.count - (a.buckets[i]?.count ?? 0), upper = bucket.upper_bound_seconds;
    if (n >= rank) return lower + ((upper - lower) * (rank - below)) / (n - below);
    [lower, below] = [upper, n];
  }
  return lower;
}

const gauge = (field) => () => [report.stats[field]];
const perSecond = (field) => () => [rate(field)];
const times = (field) => () => [quantile(field, 0.5), quantile(field, 0.99)];
const tiles = [
  { id: "in-use", name: "Keys in use", read: gauge("keys") },
  { id: "holders", name: "Holders", read: gauge("holders") },
  { id: "waiters", name: "Waiters", tone: "wait", read: gauge("waiters") },
  { id: "wait", name: "Wait, p50 / p99", tone: "wait", read: times("wait_time"), format: duration },
  { id: "grants", name: "Grants / s", read: perSecond("granted") },
  { id: "timeouts", name: "Timeouts / s", tone: "bad", read: perSecond("timed_out") },
  { id: "rejections", name: "Rejections / s", tone: "bad", read: perSecond("rejected") },
  { id: "hold", name: "Hold, p50 / p99", read: times("hold_time"), format: duration },
];

function record(answer) {
  const at = performance.now(), before = samples.at(-1)?.stats;
  const restarted = before && ["granted", "timed_out", "rejected"].some((f) => answer.stats[f] < before[f]);
  samples = restarted ? [] : samples.filter((s) => at - s.at <= CHART_MS);
  report = answer;
  lastAnswer = new Date();
  const sample = { at, stats: answer.stats };
  samples.push(sample);
  sample.points = tiles.map((tile) => tile.read());
}

function chart(index) {
  const NS = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(NS, "svg");
  svg.setAttribute("viewBox", "0 0 100 100");
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("aria-hidden", "true");
  const last = samples.at(-1);
  const span = Math.max(last.at - samples[0].at, 30000);
  const top = Math.max(...samples.flatMap((s) => s.points[index])) || 1;
  for (let series = last.points[index].length - 1; series >= 0; series--) {
    let d = "", previous = -Infinity;
    for (const s of samples) {
      const value = s.points[index][series];
      if (value === null) continue;
      d += `${s.at - previous > RATE_MS ? "M" : "L"}${100 - (100 * (last.at - s.at)) / span},${100 - (100 * value) / top}`;
      previous = s.at;
    }
    svg.appendChild(document.createElementNS(NS, "path")).setAttribute("d", d);
  }
  return svg;
}

function drawTiles() {
  $("tiles").replaceChildren(...tiles.map(({ id, name, tone = "", format = count }, i) => {
    const values = samples.at(-1).points[i];
    const figure = el("p", "", values[0] === null ? "–" : values.map(format).join(" / "));
    figure.id = id;
    const flat = samples.every((s) => !s.points[i].some(Boolean));
    return el("div", `tile ${flat ? "flat" : tone}`, el("h2", "", name), figure, chart(i));
  }));
}

const labelOf = (t) => (t.label ? el("bdi", "label", t.label) : el("span", "label quiet", "no label"));
const nameOf = (k) => (k.key === "" ? '""' : k.key);

function ticketList(k, kind, heading, tickets, total, query) {
  const id = `${kind} ${k.key}`;
  const open = unfolded.has(id);
  const list = el("ol", "");
  for (const [i, t] of tickets.entries()) {
    if (i >= FOLDED && !open && !(query && t.label.toLowerCase().includes(query))) continue;
    list.append(el("li", "",
      kind === "waiters" ? el("span", "place", `${i + 1}.`) : "",
      labelOf(t),
      el("span", "mode", t.mode === "weighted" ? plural(t.weight, "permit") : t.mode),
      el("span", "age", duration(t.age_seconds))));
  }
  const rest = el("p", "quiet");
  if (total > list.children.length) rest.append(`${count(total - list.children.length)} more not shown. `);
  if (tickets.length > FOLDED) {
    const toggle = el("button", "", open ? "Show fewer" : "Show more");
    toggle.dataset.fold = id;
    toggle.setAttribute("aria-expanded", open);
    rest.append(toggle);
  }
  return total ? el("div", kind, el("h4", "", `${heading} (${count(total)})`), list, rest) : el("div", "quiet", "Nobody waits");
}

function keyCard(k, query) {
  const mode = k.holders[0]?.mode ?? "weighted";
  const used = k.permits - k.available;
  const fill = el("div", "");
  fill.style.width = `${(100 * used) / k.permits}%`;
  const usage = mode === "weighted" ? `${count(used)} of ${plural(k.permits, "permit")} in use` : `${mode} hold, no permit free`;
  return el("article", "key",
    el("div", "", el("h3", "", nameOf(k)), el("div", "gauge", fill), el("p", "quiet", usage)),
    ticketList(k, "holders", "Holding", k.holders, k.num_holders, query),
    ticketList(k, "waiters", "Waiting, in order", k.waiters, k.num_waiters, query));
}

function emptyState(query) {
  let text = ["No key is in use", "Keys appear here while they are held or awaited. Holds shorter than a refresh may show only in the rates above. Name requests with keylock.Label to see who is who."];
  if (!report.taken) text = ["No data yet", "The coordinator has not reached its store."];
  else if (report.busiest.length) text = [`No listed key or label contains “${query}”`, "The filter covers only the busiest keys. Press Escape to clear it."];
  else if (report.keys_not_shown) text = ["No keys are listed", "This dashboard is set up to show totals only."];
  return el("div", "empty", el("h3", "", text[0]), el("p", "quiet", text[1]));
}

function drawKeys() {
  if (!report) return;
  const query = $("filter").value.trim().toLowerCase();
  const shown = report.busiest.filter((k) =>
    [k.key, ...[...k.holders, ...k.waiters].map((t) => t.label)].some((text) => text.toLowerCase().includes(query)));

  const [oldest] = shown.flatMap((k) => k.holders.map((t) => ({ k, t }))).sort((a, b) => b.t.age_seconds - a.t.age_seconds);
  $("oldest").replaceChildren(...(oldest
    ? ["Oldest hold listed: ", el("b", "", duration(oldest.t.age_seconds)), " on ", el("code", "", nameOf(oldest.k)), " by ", labelOf(oldest.t)]
    : []));

  // A shorter list must not pull the page up under the reader, nor a new one drop the focus.
  const keys = $("keys"), focused = document.activeElement.dataset?.fold;
  keys.style.minHeight = scrollY > 0 ? `${Math.max(0, innerHeight - keys.getBoundingClientRect().top)}px` : "";
  keys.replaceChildren(...(shown.length ? shown.map((k) => keyCard(k, query)) : [emptyState(query)]));
  [...keys.querySelectorAll("button")].find((b) => b.dataset.fold === focused)?.focus({ preventScroll: true });

  const filtered = report.busiest.length - shown.length;
  $("more").textContent = [
    filtered && `${plural(filtered, "key")} hidden by the filter.`,
    report.keys_not_shown && `${plural(report.keys_not_shown, "more key")} in use, not shown.`,
  ].filter(Boolean).join(" ");
}

function drawStatus() {
  // A source on etcd answers from what it last saw, and says when that was.
  const frozen = report?.taken && report.staleMs > 3 * GIVE_UP_MS;
  const problem = failure
    ? `The server is not answering (${failure}). ${lastAnswer ? `This is the state at ${lastAnswer.toLocaleTimeString()}. ` : ""}${paused ? "" : "Still trying."}`
    : frozen ? `The server's own data dates from ${new Date(report.taken).toLocaleTimeString()}.` : "";
  const [state, text] = paused ? ["", "Paused"] : failure ? ["down", "Not answering"] : frozen ? ["down", "Out of date"] : ["live", "Live"];
  // Written only on a change, so that screen readers do not repeat them.
  if ($("status").textContent !== text) $("status").textContent = text;
  if ($("problem").textContent !== problem) $("problem").textContent = problem;
  $("status").className = state;
  $("problem").hidden = !problem;
  $("pause").textContent = paused ? "Resume" : "Pause";
  document.body.classList.toggle("stale", Boolean(problem));
}

async function refresh() {
  try {
    const response = await fetch(source, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const answer = await response.json();
    if (paused) return;
    answer.staleMs = Date.parse(response.headers.get("Date")) - Date.parse(answer.taken);
    record(answer);
    failure = "";
    drawTiles();
    drawKeys();
  } catch (error) {
    failure = error.message;
  }
  drawStatus();
}

async function poll() {
  if (!paused) await refresh();
  setTimeout(poll, REFRESH_MS);
}

function togglePause() {
  paused = !paused;
  drawStatus();
}

$("json").href = source;
$("pause").addEventListener("click", togglePause);
$("filter").addEventListener("input", drawKeys);
$("keys").addEventListener("click", ({ target }) => {
  const id = target.dataset.fold;
  if (id === undefined) return;
  if (!unfolded.delete(id)) unfolded.add(id);
  drawKeys();
});
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") {
    $("filter").value = "";
    $("filter").blur();
    drawKeys();
  } else if (event.target === $("filter")) {
    return;
  } else if (event.key === "p") {
    togglePause();
  } else if (event.key === "/") {
    event.preventDefault();
    $("filter").focus();
  }
});
poll();
