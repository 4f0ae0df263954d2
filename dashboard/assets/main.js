// The page's state, its refresh and its controls.

let report = null; // the latest answer
let lookedUp = null; // the same, or one that a look-up got during a pause
let failure = null; // why the latest refresh failed
let paused = false;
let pressed = false; // while a pointer is down, nothing may move from under it
let refreshes = 0;

// condition gives the page's tone, its state in a word, and what is wrong.
function condition() {
  const since = report?.taken ? `This is the state at ${clock(report.taken)}. ` : "";
  if (failure instanceof SignedOut) return ["down", "Signed out", `The login has expired, or does not let you in. ${since}`, set(el("a", "", "Sign in again"), { href: "" })];
  if (failure) return ["down", "Not answering", `The server is not answering (${failure.message}). ${since}${paused ? "" : "Still trying."}`];
  if (!report) return ["", "Connecting…"];
  if (!report.taken) return ["down", "No data yet"];
  if (report.staleMs > 1000 * (report.fresh_for_seconds || 15)) return ["down", "Out of date", `The server has not heard from its store since ${clock(report.taken)}. Keys are shown as they were then.`];
  if (report.closed_for_seconds) {
    return ["closed", "Not granting yet", `The store is new or may have lost data, so nothing is granted for another ${duration(Math.ceil(report.closed_for_seconds))}. Holds that it still knows go on.`];
  }
  return ["live", "Live"];
}

const draw = () => steadily(drawAll, report?.busiest.length > 0);

function drawAll() {
  const [tone, state, ...problem] = condition();
  patch($("status"), paused ? "Paused" : state);
  patch($("time"), report?.taken && `data of ${clock(report.taken)}`);
  patch($("pause"), paused ? "Resume" : "Pause");
  $("status").className = paused ? "paused" : tone;
  if (report) drawTiles();
  if (pressed) return;

  patch($("problem"), ...problem);
  $("problem").hidden = !problem.length;
  $("json").href = queryWith(askedKey(), "json");
  document.body.classList.toggle("stale", problem.length > 0 && tone === "down");
  document.body.classList.toggle("unheard", failure !== null); // the totals stay current while only the store is silent
  document.documentElement.style.scrollPaddingTop = `${$("top").offsetHeight + 8}px`;
  if (!report) return;
  drawLookup(lookedUp, tone !== "down" && !paused);
  drawGroups(report);
  drawOldest(report);
  drawBusiest(report);
}

async function refresh() {
  const turn = ++refreshes;
  const answer = await getReport(askedKey()).catch((error) => error);
  if (turn !== refreshes) return;
  failure = answer instanceof Error ? answer : null;
  if (!failure) lookedUp = answer;
  if (!failure && (!paused || !report)) addSample(report = answer);
  draw();
}

async function poll() {
  try {
    if (!paused) await refresh();
  } finally {
    setTimeout(poll, REFRESH_MS);
  }
}

function togglePause() {
  paused = !paused;
  refreshes++; // an answer that is on its way no longer counts
  draw();
}

// followURL shows the key that the URL names. During a pause, only that is new.
function followURL() {
  const key = askedKey();
  $("key").value = key === null ? "" : typedFor(key);
  draw();
  if (key !== null && report) refresh();
}

function lookUp(key) {
  if (key !== askedKey()) history.pushState(null, "", queryWith(key));
  followURL();
  if (key !== null) scrollTo(0, 0);
}

let typings = 0;
async function lookUpTyped(typed) {
  const turn = ++typings;
  const key = typed ? await keyFor(typed, (k) => get(k).then((r) => r.lookup.num_holders > 0, () => false)) : null;
  if (turn === typings) lookUp(key);
}

$("pause").addEventListener("click", togglePause);
$("filter").addEventListener("input", draw);
$("close").addEventListener("click", () => lookUp(null));
$("lookup-form").addEventListener("submit", (event) => {
  event.preventDefault();
  lookUpTyped($("key").value);
});
addEventListener("popstate", followURL);
addEventListener("pointerdown", ({ button }) => { pressed = button === 0; });
addEventListener("pointermove", ({ buttons }) => { pressed &&= buttons !== 0; });
for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"]) addEventListener(type, () => { pressed = false; });

addEventListener("click", (event) => {
  const { fold, typed, key } = event.target.dataset;
  if (fold !== undefined) toggleFold(event.target, draw);
  if (typed !== undefined) lookUpTyped(typed);
  if (key !== undefined && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    lookUp(key);
    $("lookup-heading").focus();
  }
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.target === $("key")) return;
  if (event.key === "Escape") {
    $("filter").value = "";
    $("filter").blur();
    draw();
  } else if (event.target === $("filter")) {
    return;
  } else if (event.key === "p") {
    togglePause();
  } else if (event.key === "/") {
    event.preventDefault();
    $("filter").focus();
  }
});

followURL();
poll();
