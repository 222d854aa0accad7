// What differs between two contents ({definition, services}), attribute by attribute.

import { LAYOUT_KEYS, statesOf } from "./model.js";
import { copyOf, format, html, isMap, isSame, own, textOf } from "./tools.js";

const keysOf = (...maps) => [...new Set(maps.flatMap((map) => Object.keys(map)))];
const valueAt = (content, path) => path.reduce(own, content);
const withoutLayout = (value) => (isMap(value) ? Object.fromEntries(Object.entries(value).filter(([key]) => !LAYOUT_KEYS.includes(key))) : value);
const isLayout = ({ path }) => path[0] === "definition" && path.length !== 3 && LAYOUT_KEYS.includes(path.at(-1));

// Returns [{path, before, after}]. A state that was added or removed is one change.
export function changesBetween(before, after) {
  const paths = keysOf(before.definition, after.definition).filter((key) => key !== "States").map((key) => ["definition", key]);
  paths.push(...keysOf(before.services, after.services).map((name) => ["services", name]));
  for (const name of keysOf(statesOf(after.definition), statesOf(before.definition))) {
    const path = ["definition", "States", name];
    const both = [before, after].map((content) => valueAt(content, path));
    paths.push(...(both.every(isMap) ? keysOf(...both).map((key) => [...path, key]) : [path]));
  }
  return paths.map((path) => ({ path, before: valueAt(before, path), after: valueAt(after, path) })).filter((change) => !isSame(change.before, change.after));
}

// Whether `content` has changed the same thing in another way.
export function isContested({ path, before, after }, content) {
  const [holder, mine] = [path.slice(0, -1), path].map((some) => valueAt(content, some));
  const plain = path.length === 3 ? withoutLayout : (value) => value;
  return !isMap(holder) || ![before, after].some((value) => isSame(plain(value), plain(mine)));
}

// Returns `content` with the changes that it does not contest.
export function merged(content, changes) {
  const result = copyOf(content);
  for (const { path, after } of changes.filter((change) => !isContested(change, content))) {
    const holder = valueAt(result, path.slice(0, -1));
    if (after === undefined) delete holder[path.at(-1)];
    else Object.defineProperty(holder, path.at(-1), { value: after, enumerable: true, writable: true, configurable: true });
  }
  return result;
}

function titleOf({ path, before, after }) {
  if (path[0] === "services") return `Address of ${path[1]}`;
  if (path.length === 3) return `${before === undefined ? "Added" : after === undefined ? "Removed" : "Changed"} ${path[2]}`;
  return path.length === 2 ? path[1] : `${path[2]} · ${path[3]}`;
}

export function changeList(changes, noteOf = () => "") {
  const shown = (tag, tone, value, path) => {
    const text = typeof value === "object" ? format(path.length === 3 ? withoutLayout(value) : value) : textOf(value);
    return value !== undefined && html(tag, { class: tone }, text);
  };
  const item = (change) => {
    const values = html("div", { class: "values" }, shown("del", "bad", change.before, change.path), shown("ins", "good", change.after, change.path));
    const note = noteOf(change) && html("span", { class: "pill warn" }, noteOf(change));
    const isWholeState = change.path.length === 3;
    return html("li", {}, html("details", { open: !isWholeState && "" }, html("summary", {}, titleOf(change), note), values));
  };
  const layout = changes.some(isLayout) && html("li", { class: "muted" }, "The layout has changed.");
  return html("ul", { class: "changes", "aria-label": "Changes" }, changes.filter((change) => !isLayout(change)).map(item), layout);
}
