// Making elements, and bringing the page up to date without disturbing its reader.

const SVG_TAGS = new Set(["svg", "g", "rect", "line", "text", "title"]);

// Strings become text nodes, so nothing from traffic is ever parsed. Empty children are skipped.
export function el(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

export const soft = (...children) => el("p", { class: "soft" }, children);

// The text is split into spans, so that a line never breaks inside a flag or a folder's name.
export function code(text) {
  const parts = text.split(/(?<= |\w\/)/).map((part) => el("span", {}, part));
  return el("code", {}, parts);
}

// The proxy's sentences mark code with backticks.
export const prose = (text) =>
  text.split("`").map((part, index) => (index % 2 ? code(part) : part));

export const button = (action, value, ...children) =>
  el("button", { type: "button", "data-action": action, value }, children);

export function snippet(text) {
  const copy = navigator.clipboard && button("copy", text, "Copy");
  return el("div", { class: "snippet" }, el("pre", { tabindex: 0 }, text), copy);
}

export const section = (id, title, ...children) =>
  el(
    "section",
    { id, "aria-labelledby": `${id}-title` },
    el("h2", { id: `${id}-title` }, title),
    children,
  );

export function table(heads, rows) {
  const head = el(
    "tr",
    {},
    heads.map((name) => el("th", { scope: "col" }, name)),
  );
  return el("table", {}, el("thead", {}, head), el("tbody", {}, rows));
}

// Nodes that stay are changed in place, so they keep their focus, selection and scroll position.
export function show(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, el("div", {}, children));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // moving it lost the focus
}

const keyOf = (node) => `${node.nodeName} ${node.id ?? ""} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, model) {
  const spare = Map.groupBy(parent.childNodes, keyOf);
  const wanted = [...model.childNodes].map((fresh) => {
    const old = spare.get(keyOf(fresh))?.shift();
    return old ? patched(old, fresh) : fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  wanted.forEach((node, index) => {
    if (parent.childNodes[index] !== node)
      parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function patched(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    const isTheReaders = name === "open";
    if (!fresh.hasAttribute(name) && !isTheReaders) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  patchChildren(old, fresh);
  return old;
}
