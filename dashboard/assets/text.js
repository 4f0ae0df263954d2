// Numbers, times and keys as text.

const [WHOLE, TENTHS] = [0, 1].map((digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }));
const count = (n) => (n < 10 ? TENTHS : WHOLE).format(n);
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

// The unit is chosen after rounding, so that nothing reads "1,000 ms" or "60 s".
function duration(exact) {
  if (exact === 0) return "0";
  if (exact < 0.9995e-3) return `${count(exact * 1e6)} µs`;
  if (exact < 0.9995) return `${count(exact * 1e3)} ms`;
  if (exact < 59.5) return `${count(exact)} s`;
  const s = Math.round(exact), [big, bigUnit, small, smallUnit] = s < 3600 ? [60, "min", 1, "s"] : s < 86400 ? [3600, "h", 60, "min"] : [86400, "d", 3600, "h"];
  const rest = Math.floor((s % big) / small);
  return `${Math.floor(s / big)} ${bigUnit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
}

const unlimited = (n) => n > Number.MAX_SAFE_INTEGER;

function clock(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

// The server writes what cannot be seen as in a Go string, and ends text that it has cut with CUT.
const ESCAPE = /(\\(?:x[\da-fA-F]{2}|u[\da-fA-F]{4}|U00(?:0[\da-fA-F]|10)[\da-fA-F]{4}|[abfnrtv\\"]))/;
const QUOTED = new RegExp(`^"(?:[^"\\\\]|${ESCAPE.source})*"$`);
const CUT = /… \(\d+ bytes\)$/;
const SHORT_ESCAPES = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v", "\\": "\\", '"': '"' };

// Keys are bytes, so the page keeps them percent-encoded, as in its URL.
const encode = (text) => encodeURIComponent(text.toWellFormed());
const decode = (encoded) => new URLSearchParams(`k=${encoded}`).get("k");

function encodeEscaped(text) {
  return text.split(ESCAPE).map((part, i) => {
    if (i % 2 === 0) return encode(part);
    if (part[1] === "x") return `%${part.slice(2)}`;
    return encode(SHORT_ESCAPES[part[1]] ?? String.fromCodePoint(parseInt(part.slice(2), 16)));
  }).join("");
}

// encodeLiteral gives the key that is shown as text.
const encodeLiteral = (text) => (QUOTED.test(text) ? encodeEscaped(text.slice(1, -1)) : encode(text));

const fold = (text) => text.normalize("NFKC").toLowerCase();

// matches reports whether text, as shown or as it really is, contains a folded query.
// Text that was cut matches a query that goes on from it.
function matches(text, query) {
  const head = text.replace(CUT, "");
  return [head, decode(encodeEscaped(head))].map(fold).some((form) => form.includes(query) || (head !== text && query.startsWith(form)));
}
