// The lists of keys: the oldest holds, and a card for each of the busiest.

const FOLDED = 5; // rows listed before "Show more"
const unfolded = new Set(); // names of lists

const labelOf = (t) => (t.label ? el("bdi", "label", t.label) : el("span", "label quiet", "no label"));
const ageOf = (t, tag) => el(tag, "age", t.at_least && "at least ", duration(t.age_seconds));
const TASK_STATES = { ready: "waiting for a worker", running: "running", retrying: "retrying" };
const factsOf = (t) => [t.task && el("span", `task ${t.task}`, ` ${TASK_STATES[t.task]}`), t.priority && el("span", "priority", ` priority ${t.priority}`)];
const recordOf = (t) => t.record && el("span", "record quiet", "record ", el("code", "", t.record));

// tagOf tells k from the listed keys that read the same.
function tagOf(k, report) {
  const twin = [...report.busiest, ...report.oldest].some((other) => other.id !== k.id && other.literal.normalize() === k.literal.normalize());
  return twin && set(el("span", "tag quiet", `#${k.id.slice(0, 6)}`), { title: "Another key is shown with the same text" });
}

// A list's button outlives its need while it has the focus, since lines shrink and grow all the time.
function foldButton(list, length) {
  if (length <= FOLDED && document.activeElement.dataset.fold !== list) return null;
  const open = unfolded.has(list);
  return set(el("button", "link", open ? "Show fewer" : "Show more"), { type: "button", "data-fold": list, "aria-expanded": open });
}

// toggleFold keeps the list in view, since folding pulls what was below it up past the reader.
function toggleFold(button, redraw) {
  const list = button.dataset.fold, home = button.closest(".key, section");
  if (!unfolded.delete(list)) unfolded.add(list);
  redraw();
  if (!unfolded.has(list) && home.getBoundingClientRect().top < $("top").offsetHeight) home.scrollIntoView();
}

function ticketRow(t, place) {
  return set(el("li", "",
    place && el("span", "place", `${place}.`),
    labelOf(t),
    ...factsOf(t),
    el("span", "mode", (t.task || t.priority) && "· ", t.mode === "weighted" ? plural(t.weight, "permit") : t.mode),
    ageOf(t, "span"),
    !place && recordOf(t)), { "data-id": t.record ?? t.label });
}

function ticketList(list, kind, heading, tickets, total, query) {
  if (!total) return el("div", kind, el("ol", ""), el("p", "quiet", kind === "holders" ? "Nobody holds it yet " : "Nobody waits ", foldButton(list, 0)));
  const open = unfolded.has(list);
  const rows = tickets.flatMap((t, i) => (i < FOLDED || open || (query && matches(t.label, query)) ? ticketRow(t, kind === "waiters" && i + 1) : []));
  const rest = count(total - rows.length);
  return el("div", kind, el("h4", "", `${heading} (${count(total)})`), el("ol", "", ...rows), el("p", "quiet",
    total > rows.length && (open ? `Only the first ${rows.length} can be listed; there are ${rest} more. ` : `${rest} more not shown. `),
    foldButton(list, tickets.length)));
}

function usage(k) {
  const mode = k.holders[0]?.mode;
  if (mode === "shared") return `Shared by ${plural(k.num_holders, "holder")}`;
  if (mode === "exclusive") return "Held exclusively";
  // Holders keep what they have when a limit is lowered. One that is not listed has a permit or more.
  const unlisted = k.num_holders - k.holders.length;
  const taken = k.holders.reduce((sum, t) => sum + t.weight, unlisted);
  if (unlimited(k.permits)) return `${unlisted ? "At least " : ""}${plural(taken, "permit")} in use, with no limit`;
  if (!k.num_holders) return "Not granted yet";
  if (taken > k.permits) return `${unlisted ? "At least " : ""}${plural(taken, "permit")} in use, over the limit of ${count(k.permits)}`;
  return `${count(k.permits - k.available)} of ${plural(k.permits, "permit")} in use`;
}

// place names where on the page the card is, since a key can have two.
function keyCard(k, report, place, query) {
  const gauge = k.num_holders && !unlimited(k.permits) && set(el("progress", ""), { max: k.permits, value: k.permits - k.available, "aria-hidden": true });
  return set(el("article", "key",
    el("div", "about", el("h3", "name", k.literal), tagOf(k, report), gauge, el("p", "quiet", usage(k))),
    ticketList(`${place} holders ${k.id}`, "holders", k.holders.length && k.holders.every((t) => t.task && t.task !== "running") ? "Kept for" : "Holding", k.holders, k.num_holders, query),
    ticketList(`${place} waiters ${k.id}`, "waiters", "Waiting, in order", k.waiters, k.num_waiters, query)), { "data-id": k.id });
}

function oldestRow(k, report) {
  const [t] = k.holders;
  const others = [k.num_holders > 1 && plural(k.num_holders - 1, "other holder"), k.num_waiters && `${count(k.num_waiters)} waiting`];
  return set(el("li", "",
    ageOf(t, "b"),
    el("div", "about", el("code", "name", k.literal), tagOf(k, report)),
    el("div", "holder", labelOf(t), ...factsOf(t), recordOf(t)),
    el("span", "others quiet", others.filter(Boolean).join(", ")),
    lookupLink(k)), { "data-id": k.id });
}

// whyNone says why a list of keys is empty.
function whyNone(report) {
  if (!report.taken) return ["No data yet", "The coordinator has not reached its store."];
  if (report.keys_not_shown) return ["No keys are listed", "This dashboard is set up to show totals only."];
  return ["No key is in use", "Keys appear here while they are held or awaited. Holds shorter than a refresh may show only in the rates above. Name requests with keylock.Label to see who is who."];
}

const filterText = () => $("filter").value.trim();

function passesFilter(k) {
  const query = fold(filterText());
  return !query || [k.literal, ...[...k.holders, ...k.waiters].map((t) => t.label)].some((text) => matches(text, query));
}

function drawOldest(report) {
  const held = report.oldest.filter((k) => k.holders.length && passesFilter(k)), open = unfolded.has("oldest");
  let none = report.busiest.length ? "None is listed." : `${whyNone(report)[0]}.`;
  if (report.oldest.length && filterText()) none = "None passes the filter.";
  else if (report.keys_not_shown && report.stats.oldest_hold_seconds) none = `The oldest has lasted ${duration(report.stats.oldest_hold_seconds)}.`;
  $("oldest").classList.toggle("unfolded", open);
  patch($("oldest"), ...held.slice(0, open ? Infinity : FOLDED).map((k) => oldestRow(k, report)), !held.length && el("li", "none quiet", none));
  patch($("oldest-more"), foldButton("oldest", open ? Infinity : held.length));
}

function drawBusiest(report) {
  const typed = filterText(), query = fold(typed), shown = report.busiest.filter(passesFilter);
  const [heading, advice] = report.busiest.length
    ? [`No listed key or label contains “${typed}”`, "The filter covers only the keys that are listed. Press Escape to clear it. "]
    : whyNone(report);
  const empty = el("div", "empty", el("h3", "", heading), el("p", "quiet", advice, typed && lookupButton($("filter").value)));

  patch($("keys"), ...shown.map((k) => keyCard(k, report, "busiest", query)), !shown.length && empty);

  const filtered = report.busiest.length - shown.length;
  patch($("more"),
    filtered && `${plural(filtered, "key")} hidden by the filter. `,
    report.keys_not_shown && `${plural(report.keys_not_shown, "more key")} in use, not shown.`);
}
