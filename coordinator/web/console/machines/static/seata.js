// Seata's designer draws from keys of its own (`Name`, `edge`, `catch`), and not from Next, Choices and Catch.
// This file writes them again from the definition, and keeps every waypoint that still fits.

import { boundsOf } from "./layout.js";
import { edgesOf, listOf, stateOf, statesOf } from "./model.js";
import { routeAll } from "./routing.js";
import { isMap, textOf } from "./tools.js";

const EVENT = { width: 36, height: 36 };
const TASK = { width: 100, height: 80 };
const SIZES = new Map([["Choice", { width: 50, height: 50 }], ["Succeed", EVENT], ["Fail", EVENT], ["CompensationTrigger", EVENT]]);
const KNOWN_TYPES = ["ServiceTask", "ScriptTask", "SubStateMachine", ...SIZES.keys()];
const EDGE_TYPES = { next: "Transition", choice: "ChoiceEntry", default: "ChoiceEntry", compensate: "Compensation", catch: "ExceptionMatch" };
const TOLERANCE = 6;

export const seataSize = (type) => SIZES.get(type) ?? TASK;
export const typesUnknownToSeata = (definition) =>
  [...new Set(Object.values(statesOf(definition)).map((state) => textOf(state?.Type)))].filter((type) => !KNOWN_TYPES.includes(type));

const centre = ({ x, y, width, height }) => ({ x: Math.round(x + width / 2), y: Math.round(y + height / 2) });
const isAt = (point, bounds, slack = TOLERANCE) =>
  Math.abs(textOf(point?.x) - centre(bounds).x) <= bounds.width / 2 + slack && Math.abs(textOf(point?.y) - centre(bounds).y) <= bounds.height / 2 + slack;

// Gives waypoints to the new entries. `ends` maps the style of each to the bounds of its two ends.
function routeNewEntries(ends, definition) {
  const boxes = new Map();
  function boxAt(bounds) {
    const key = JSON.stringify(bounds);
    if (!boxes.has(key)) boxes.set(key, { ...bounds, ...centre(bounds) });
    return boxes.get(key);
  }
  Object.values(statesOf(definition)).map(boundsOf).filter((bounds) => bounds).forEach(boxAt);
  const routes = [...ends].map(([style, [from, to]]) => ({ style, from: boxAt(from), to: boxAt(to), bounds: from, width: 0 }));
  routeAll(routes, [...boxes.values()], 30);
  for (const { style, points, bounds } of routes) {
    // A course may begin under its box, and Seata's designer draws edges on top.
    const first = Math.max(1, points.findIndex((point) => !isAt(point, bounds, 0)));
    const within = (axis, size) => Math.max(bounds[axis], Math.min(bounds[axis] + bounds[size], points[first][axis]));
    style.waypoints = [{ x: within("x", "width"), y: within("y", "height") }, ...points.slice(first)].map(({ x, y }) => ({ x: Math.round(x), y: Math.round(y) }));
  }
}

// An old entry is recognised by its ends, so a renamed state keeps its edges. It is taken out of `old`.
function entry(old, Type, from, to, names, ends) {
  const position = old.findIndex(({ style }) => Array.isArray(style?.waypoints) && isAt(style.waypoints[0], from) && isAt(style.waypoints.at(-1), to));
  const [kept] = position < 0 ? [] : old.splice(position, 1);
  const style = { ...kept?.style, ...names };
  if (!kept) ends.set(style, [from, to]);
  return { style, Type };
}

// The entries are keyed by their targets, and Seata gives that entry the condition of the last rule that leads there.
// Earlier rules with the same target get other keys, and carry their conditions themselves.
function writeEdges(holder, from, edges, definition, ends) {
  const old = Object.values(isMap(holder.edge) ? holder.edge : {}).filter(isMap);
  const entries = edges.map((edge, n) => {
    const { source, target, kind, rule, field } = edge;
    const made = entry(old, EDGE_TYPES[kind], from, boundsOf(definition.States[target]), { source, target }, ends);
    if (!edges.slice(n + 1).some((later) => later.target === target)) return [target, made];
    return [`${target} (${field})`, { ...made, ...(kind === "catch" ? { Exceptions: rule.Exceptions } : { Expression: rule?.Expression }) }];
  });
  if (entries.length) holder.edge = Object.fromEntries(entries);
  else delete holder.edge;
}

function writeCatch(state, edges, definition, ends) {
  if (!listOf(state.Catch).length) {
    for (const key of ["Catch", "catch"]) delete state[key]; // Seata's designer cannot export an empty one.
    return;
  }
  const [task, saved] = [boundsOf(state), boundsOf(state.catch)];
  const bounds = saved && isAt(centre(saved), task, EVENT.width / 2) ? saved : { x: task.x + task.width - 18, y: task.y + task.height - 18, ...EVENT };
  state.catch = { ...(isMap(state.catch) && state.catch), style: { ...state.catch?.style, bounds } };
  writeEdges(state.catch, bounds, edges, definition, ends);
}

// Works in place. Every state must have its bounds.
export function updateSeataKeys(definition) {
  const all = edgesOf(definition).filter((edge) => stateOf(definition, edge.target));
  const compensations = new Set(all.filter((edge) => edge.kind === "compensate").map((edge) => edge.target));
  const inFlow = new Set([definition.StartState, ...all.filter((edge) => edge.kind !== "compensate").map((edge) => edge.target)]);
  const ends = new Map();
  const leaving = Map.groupBy(all, (edge) => edge.source);
  for (const [name, state] of Object.entries(statesOf(definition)).filter(([, state]) => isMap(state))) {
    const edges = leaving.get(name) ?? [];
    // One edge can be both a choice and the default.
    const isDrawn = ({ kind, target }) => kind !== "catch" && !(kind === "default" && edges.some((other) => other.kind === "choice" && other.target === target));
    state.Name = name;
    if (state.Type === "Choice") state.Choices = listOf(state.Choices);
    if (compensations.has(name) || (state.IsForCompensation && inFlow.has(name))) state.IsForCompensation = compensations.has(name);
    writeEdges(state, boundsOf(state), edges.filter(isDrawn), definition, ends);
    writeCatch(state, edges.filter((edge) => edge.kind === "catch"), definition, ends);
  }
  const target = textOf(definition.StartState);
  const first = stateOf(definition, target);
  if (first) definition.edge = entry([definition.edge].filter(isMap), "Transition", boundsOf(definition), boundsOf(first), { target }, ends);
  routeNewEntries(ends, definition);
}
