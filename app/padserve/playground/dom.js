// Building elements. Strings become text nodes, so nothing that a user or a file supplies is read as markup.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const shapeText = (shape) => shape.map((length) => length ?? "?").join(" × ") || "scalar";

export const counted = (count, noun) => `${count} ${noun}${String(count) === "1" ? "" : "s"}`;

export const quoted = (text) => `“${text.length > 60 ? `${text.slice(0, 60)}…` : text}”`;

export function button(label, act, attributes = {}) {
  const node = html("button", { type: "button", ...attributes }, label);
  node.addEventListener("click", () => act(node));
  return node;
}

/** The children of a `dl`. */
export const facts = (entries) =>
  entries.map(([name, ...value]) => html("div", {}, html("dt", {}, name), html("dd", {}, ...value)));
