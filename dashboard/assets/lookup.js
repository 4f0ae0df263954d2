// Looking up one key. The URL has its exact bytes, and the box has what people type.

const canLookUp = !$("lookup-form").hidden;

// askedKey is the key in the URL, percent-encoded, or null.
function askedKey() {
  const found = /[?&]key(?:=([^&]*))?(?=&|$)/.exec(location.search);
  return found && (found[1] ?? "").replace(/%(?![\da-fA-F]{2})/g, "%25");
}

// queryWith is the page's query with other values for key and format. null leaves one out.
function queryWith(key, format = null) {
  const others = location.search.slice(1).split("&").filter((pair) => pair && !/^(key|format)(=|$)/.test(pair));
  return `?${[...others, format && `format=${format}`, key !== null && `key=${key}`].filter(Boolean).join("&")}`;
}

// What comes along with a key that is pasted from a log or a chat.
const PADDING = /^[\s\u200b\u200e\u200f\u2060]+|[\s\u200b\u200e\u200f\u2060]+$/g;
const OTHER_QUOTES = /^(?:'(.+)'|`(.+)`|“(.+)”|‘(.+)’)$/;

// keyFor gives the key that typed text means. Padding and quotes are dropped, unless
// they are part of a key in use. Of the two, a literal first means what it shows.
async function keyFor(typed, isInUse) {
  const trimmed = typed.replace(PADDING, ""), exact = encode(typed);
  const tidy = encodeLiteral(trimmed.replace(OTHER_QUOTES, "$1$2$3$4"));
  if (tidy === exact || (QUOTED.test(trimmed) && await isInUse(tidy))) return tidy;
  if (await isInUse(exact)) return exact;
  return trimmed ? tidy : null;
}

// typedFor is text that keyFor reads as key, whichever keys are in use.
function typedFor(key) {
  const text = decode(key);
  const isPlain = text && text === text.replace(PADDING, "") && !/^"|\p{Cc}/u.test(text) && !OTHER_QUOTES.test(text);
  if (text.includes("\ufffd")) return `"${key.replaceAll("+", " ").replace(/["\\]/g, "\\$&").replaceAll("%", "\\x")}"`; // not UTF-8
  return isPlain ? text : JSON.stringify(text);
}

function lookupLink(k, className = "find", text = "Look up") {
  return "links" in $("lookup-form").dataset && !CUT.test(k.literal) &&
    set(el("a", className, text), { href: queryWith(encodeLiteral(k.literal)), "data-key": encodeLiteral(k.literal), draggable: false });
}

function lookupButton(typed) {
  return canLookUp && set(el("button", "link", "Look it up as a key"), { type: "button", "data-typed": typed });
}

// A key that nobody holds is called free only while the data is fresh.
function freeCard(k, report, fresh) {
  const time = clock(report.taken);
  let verdict = fresh ? ["free", "Free", `Nobody held it or waited for it at ${time}.`] : ["unknown", "Not known now", `It was free at ${time}.`];
  if (fresh && report.closed_for_seconds) verdict = ["unknown", "Not granted yet", "The store knows of no holder, but may have forgotten one."];
  if (!k.permits) verdict = ["unknown", "Cannot be held", "It is not a valid key, or has no permits."];
  else if (CUT.test(decode(report.asked))) verdict = ["unknown", "Not the whole key", "This text was cut for display. Look up the key in full."];
  const [tone, heading, text] = verdict;
  return set(el("article", "key",
    el("div", "about", el("h3", "name", k.literal), tagOf(k, report)),
    el("p", "verdict", el("b", tone, heading), `. ${text}`)), { "data-id": k.id });
}

function drawLookup(report, fresh) {
  const key = askedKey(), k = report.lookup;
  $("lookup-result").hidden = key === null;
  let answer = el("p", "key quiet", "Looking…");
  if (report.asked !== key && !fresh) answer = el("p", "key quiet", "Not known: the server has not answered.");
  else if (report.asked === key && !k) answer = el("p", "key refusal", `Cannot look it up: ${report.refusal}`);
  else if (report.asked === key) answer = k.num_holders || k.num_waiters ? keyCard(k, report, "lookup") : freeCard(k, report, fresh);
  patch($("lookup"), key !== null && answer);
}
