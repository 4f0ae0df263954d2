// Building elements, and changing the page in place.
// Keys and labels reach the page only as text nodes, through el.

const $ = (id) => document.getElementById(id);

// A child that is false, null or "" is left out.
function el(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function set(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

let used = []; // where the reader has the focus, and the ends of their selection

let onScreen = new Set(); // the cards of keys

const inUse = (node) => used.some((part) => node.contains(part));

// steadily runs a round of patches, and keeps what is being read where it is. A list freezes
// once it is scrolled into, or a selection spans its items. It measures first, since doing
// so amid the patches would lay the page out each time.
function steadily(redraw, mayFreeze) {
  const { isCollapsed, anchorNode, focusNode } = getSelection();
  used = isCollapsed ? [document.activeElement] : [document.activeElement, anchorNode, focusNode];
  const edge = $("top").offsetHeight, box = (node) => node.getBoundingClientRect();
  const shows = (node) => box(node).bottom > edge && box(node).top < innerHeight;
  onScreen = new Set([...$("keys").children].filter(shows));
  for (const list of [$("oldest"), $("keys")]) {
    const scrolledInto = list.scrollTop > 0 || (shows(list) && box(list).top < edge && list === $("keys"));
    list.toggleAttribute("data-frozen", mayFreeze && (scrolledInto || [...list.children].filter(inUse).length > 1));
  }
  $("held").hidden = !document.querySelector("[data-frozen]");

  const parts = ("frozen" in $("keys").dataset ? [...onScreen] : [...document.querySelectorAll("section")].filter(shows)).sort((a, b) => box(a).top - box(b).top);
  const anchor = scrollY > 0 && (parts.find(inUse) ?? parts.find((node) => box(node).top >= edge) ?? parts[0]), before = anchor && box(anchor).top;
  redraw();
  if (anchor?.offsetParent) scrollBy(0, box(anchor).top - before);
}

// A node is known by its data-id, or else by its tag and first class, and then by its turn among the like.
function byName(nodes) {
  const turns = new Map();
  return new Map(nodes.map((node) => {
    const name = node.dataset?.id ?? `${node.nodeName}.${node.classList?.[0]}`;
    turns.set(name, (turns.get(name) ?? 0) + 1);
    return [`${turns.get(name)} ${name}`, node];
  }));
}

// Rows and cards that the reader is using outlast their data.
const LASTING = "li[data-id], #keys > .key, .key > :has(li)";

function markGone(node) {
  if (!node.querySelector(":scope > .gone")) node.append(el("p", "gone", "No longer listed. This is how it was last seen."));
  return node;
}

// patch makes parent's children look like fresh. It keeps each node that is still wanted
// and writes only what differs, so the focus, a selection and a screen reader's place survive.
// In a frozen list nothing changes places, and nothing on the screen goes.
function patch(parent, ...fresh) {
  const present = byName([...parent.childNodes]), frozen = "frozen" in parent.dataset;
  const nodes = fresh.filter(Boolean).map((node) => (typeof node === "string" ? new Text(node) : node));
  let wanted = [...byName(nodes)].map(([name, node]) => (present.has(name) ? update(present.get(name), node) : node));
  const kept = new Set(wanted);
  for (const [i, node] of [...present.values()].entries()) {
    if (kept.has(node)) continue;
    if (node.matches?.(LASTING) && (inUse(node) || (frozen && onScreen.has(node)))) wanted.splice(node.dataset.id === undefined ? Infinity : i, 0, markGone(node));
    else node.remove();
  }
  if (frozen) wanted = [...new Set([...parent.childNodes, ...wanted])];

  // Moving a node drops its focus and selection, so those in use stay and the others move around them.
  const fixed = [...parent.childNodes].filter(inUse), turn = [...fixed];
  let next = null;
  for (let node of wanted.reverse()) {
    if (fixed.includes(node)) node = turn.pop();
    else if (node.parentNode !== parent || node.nextSibling !== next) parent.insertBefore(node, next);
    next = node;
  }
}

function update(node, fresh) {
  if (node.isEqualNode(fresh)) return node;
  if (node instanceof Text) return Object.assign(node, { data: fresh.data });
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patch(node, ...fresh.childNodes);
  return node;
}
