// A card for each group, which says what holds it up and leads to the keys to blame.

const BLAMED = 3; // keys for each cause
const SLOW_SECONDS = 1; // anything quicker is ordinary work
const LINGER_MS = 5000; // a group that has run dry keeps its card, since most get more work at once

let seenGroups = []; // {name, figures, at}, in the order first seen

const keyLink = (k) => lookupLink(k, "blamed", k.literal) || el("span", "blamed", k.literal);

// blame names the first keys that a task of g has in that state.
function blame(g, keys, state) {
  return keys.filter((k) => k.holders.some((t) => t.task && (t.group ?? "") === g.name && (!state || t.task === state))).slice(0, BLAMED).map(keyLink);
}

function causes(g, { oldest, busiest }) {
  const tasks = g.in_line + g.ready + g.running + g.retrying, found = [];
  const add = (id, applies, text, keys = []) => applies && found.push(el("li", id, text, keys.length && ":", ...keys));
  add("paused", !g.workers, "Paused: it has no workers");
  add("hung", g.checkpoint_running_seconds >= SLOW_SECONDS, `A checkpoint has run for ${duration(g.checkpoint_running_seconds)}`);
  add("full", g.blocked || tasks >= g.backlog, `The backlog is full${g.blocked ? `, with ${plural(g.blocked, "giver")} blocked` : ""}`,
    blame(g, busiest.filter((k) => k.num_waiters)));
  add("retrying", g.retrying, `${plural(g.retrying, "task")} ${g.retrying === 1 ? "is" : "are"} retrying`, blame(g, oldest, "retrying"));
  const allBusy = g.workers && g.ready && g.running >= g.workers, longest = `has run for ${duration(g.oldest_running_seconds)}`;
  add("busy", allBusy || g.oldest_running_seconds >= SLOW_SECONDS, allBusy ? `All workers are busy, and one ${longest}` : `A task ${longest}`, blame(g, oldest, "running"));
  add("shut-out", g.in_line && g.in_line === tasks && g.oldest_task_seconds >= SLOW_SECONDS, "Its tasks wait for keys that others hold",
    busiest.filter((k) => k.waiters.some((t) => (t.group ?? "") === g.name)).slice(0, BLAMED).map(keyLink));
  return found.length ? found : [el("li", "fine", "Nothing holds it up")];
}

function groupCard({ name, figures: g }, report) {
  const of = (limit) => (unlimited(limit) ? "" : ` of ${count(limit)}`);
  return el("article", "group", name ? el("h3", "name", name) : el("h3", "quiet", "A group with no name"),
    el("ol", "", ...(g ? causes(g, report) : [el("li", "fine", "No unfinished work")])),
    g && el("p", "quiet", [
      `${count(g.running)}${of(g.workers)} workers busy`, `${count(g.ready)} waiting for a worker`, `${count(g.in_line)} waiting for keys`,
      `backlog ${count(g.in_line + g.ready + g.running + g.retrying)}${of(g.backlog)}`, plural(g.checkpoints, "checkpoint"),
      `oldest task ${duration(g.oldest_task_seconds)}`, `${count(g.succeeded)} done`,
    ].join(" · ")));
}

function drawGroups(report) {
  const now = performance.now(), unplaced = [...report.groups];
  for (const seen of seenGroups) {
    const i = unplaced.findIndex((g) => g.name === seen.name);
    Object.assign(seen, i < 0 ? { figures: null } : { figures: unplaced.splice(i, 1)[0], at: now });
  }
  seenGroups = [...seenGroups.filter(({ at }) => now - at < LINGER_MS), ...unplaced.map((g) => ({ name: g.name, figures: g, at: now }))];
  $("groups-part").hidden = !seenGroups.length;
  patch($("groups"), ...seenGroups.map((seen) => groupCard(seen, report)));
}
