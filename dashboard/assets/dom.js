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

// noteUse comes before a round of patches, since asking for the selection amid them lays the page out each time.
function noteUse() {
  const { isCollapsed, anchorNode, focusNode } = getSelection();
  used = isCollapsed ? [document.activeElement] : [document.activeElement, anchorNode, focusNode];
}

const inUse = (node) => used.some((part) => node.contains(part));

// A node is known by its data-id, or else by its tag and first class, and then by its turn among the like.
function byName(nodes) {
  const turns = new Map();
  return new Map(nodes.map((node) => {
    const name = node.dataset?.id ?? `${node.nodeName}.${node.classList?.[0]}`;
    turns.set(name, (turns.get(name) ?? 0) + 1);
    return [`${turns.get(name)} ${name}`, node];
  }));
}

// patch makes parent's children look like fresh. It keeps each node that is still wanted
// and writes only what differs, so the focus, a selection and a screen reader's place survive.
function patch(parent, ...fresh) {
  const present = byName([...parent.childNodes]);
  const nodes = fresh.filter(Boolean).map((node) => (typeof node === "string" ? new Text(node) : node));
  const wanted = [...byName(nodes)].map(([name, node]) => (present.has(name) ? update(present.get(name), node) : node));
  const kept = new Set(wanted);
  for (const node of present.values()) if (!kept.has(node)) node.remove();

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
