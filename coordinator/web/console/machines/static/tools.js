// Elements, and JSON whose numbers keep their digits.

export const byId = (id) => document.getElementById(id);
export const isMap = (value) => typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON(value);
export const own = (map, key) => (isMap(map) && Object.hasOwn(map, key) ? map[key] : undefined);
export const randomId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter((child) => child));
  return node;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const button = (label, onclick, style = "", attributes = {}) =>
  html("button", { type: "button", class: `button ${style}`, onclick, ...attributes }, label);

export const parse = (text) =>
  JSON.parse(text, (_, value, { source }) => (typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value));
export const format = (value) => JSON.stringify(value, null, 2);
export const copyOf = (value) => parse(JSON.stringify(value));
export const isSame = (a, b) => JSON.stringify(a) === JSON.stringify(b);
export const textOf = (value) => (value == null ? "" : typeof value === "string" ? value : JSON.stringify(value));
