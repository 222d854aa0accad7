// Where states and edges go: where the definition's layout keys put them, or else where dagre does.

import { Graph, layout } from "./dagre/dagre.esm.js";
import { isMap } from "./tools.js";

const MARGIN = 32;
export const BOX_HEIGHT = 46;
const SEATA_STRETCH = 1.7; // Seata's designer draws narrower boxes, so its layouts need more room here.
const START_SIZE = 14;
const LONGEST_TEXT = 28;

export const clipped = (text) => ([...text].length > LONGEST_TEXT ? `${[...text].slice(0, LONGEST_TEXT - 1).join("")}…` : text);
const ruler = new OffscreenCanvas(1, 1).getContext("2d");

function widthOf(text, font) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  return Math.ceil(ruler.measureText(clipped(text)).width);
}

function detailOf(state) {
  const called = [state.ServiceName, state.ServiceMethod].filter((part) => part).join(".");
  return String(called || state.StateMachineName || state.ErrorCode || state.Type || "") + (state.Loop?.Collection ? " ↻" : "");
}

function centreOf(style) {
  const [x, y, width, height] = ["x", "y", "width", "height"].map((key) => Number(style?.bounds?.[key]?.rawJSON ?? style?.bounds?.[key]));
  return Number.isFinite(x + y + width + height) ? { x: x + width / 2, y: y + height / 2, isOurs: height === BOX_HEIGHT } : null;
}

// Returns boxes with centres, routes through points, and the frame around them.
export function arrange(definition, edges) {
  const boxes = new Map();
  for (const [name, given] of Object.entries(isMap(definition.States) ? definition.States : {})) {
    const state = isMap(given) ? given : {};
    const detail = detailOf(state);
    const width = Math.max(widthOf(name, "600 13px"), widthOf(detail, "11px"), 64) + (state.Type === "Choice" ? 44 : 28);
    boxes.set(name, { name, type: state.Type, detail, width, height: BOX_HEIGHT, saved: centreOf(state.style) });
  }
  const routes = edges
    .map((edge, position) => ({ ...edge, position, from: boxes.get(edge.source), to: boxes.get(edge.target) }))
    .filter((route) => route.from && route.to);
  const first = boxes.get(String(definition.StartState));
  const start = first && { width: START_SIZE, height: START_SIZE };
  if (start) routes.push({ kind: "start", label: "", from: start, to: first });
  for (const route of routes) route.width = route.label && widthOf(route.label, "11px") + 10;
  const all = [...boxes.values(), ...(start ? [start] : [])];
  const isByHand = boxes.size > 0 && [...boxes.values()].every((box) => box.saved);
  if (isByHand) placeAsSaved(boxes, routes, start, first);
  else if (boxes.size) placeByDagre(all, routes);
  return { boxes, routes, start, isByHand, frame: frameOf(all, routes) };
}

function placeByDagre(boxes, routes) {
  const graph = new Graph({ multigraph: true }).setGraph({ nodesep: 44, ranksep: 44, edgesep: 24 });
  boxes.forEach((box, id) => graph.setNode((box.id = `n${id}`), { width: box.width, height: box.height }));
  routes.forEach((route, id) => {
    const isAside = route.kind === "compensate" || route.kind === "catch";
    const label = { width: route.width || 0, height: route.width ? 18 : 0, labelpos: "c", weight: isAside ? 1 : 4 };
    if (route.from !== route.to) graph.setEdge(route.from.id, route.to.id, label, `e${id}`);
  });
  layout(graph);
  for (const box of boxes) ({ x: box.x, y: box.y } = graph.node(box.id));
  routes.forEach((route, id) => {
    if (route.from === route.to) return loopBack(route);
    const { points, x, y } = graph.edge(route.from.id, route.to.id, `e${id}`);
    Object.assign(route, { points, middle: route.width ? { x, y } : points[points.length >> 1] });
  });
}

function placeAsSaved(boxes, routes, start, first) {
  const stretch = [...boxes.values()].every((box) => box.saved.isOurs) ? 1 : SEATA_STRETCH;
  for (const box of boxes.values()) Object.assign(box, { x: box.saved.x * stretch, y: box.saved.y });
  if (start) Object.assign(start, { x: first.x, y: first.y - 70 });
  for (const route of routes) {
    const { from, to } = route;
    if (from === to) {
      loopBack(route);
      continue;
    }
    // Edges between the same two states bow apart.
    const twins = routes.filter((other) => [other.from, other.to].every((end) => end === from || end === to) && other.from !== other.to);
    const bow = ((twins.indexOf(route) - (twins.length - 1) / 2) * (twins[0].from === from ? 48 : -48)) / (Math.hypot(to.x - from.x, to.y - from.y) || 1);
    route.middle = { x: (from.x + to.x) / 2 + (to.y - from.y) * bow, y: (from.y + to.y) / 2 - (to.x - from.x) * bow };
    route.points = [border(from, route.middle), route.middle, border(to, route.middle)];
  }
}

function loopBack(route) {
  const { x, y, width } = route.from;
  const side = x + width / 2;
  route.points = [{ x: side, y: y - 12 }, { x: side + 40, y: y - 24 }, { x: side + 40, y: y + 24 }, { x: side, y: y + 12 }];
  route.middle = { x: side + 44 + (route.width || 0) / 2, y };
}

function border(box, towards) {
  const [dx, dy] = [towards.x - box.x, towards.y - box.y];
  const share = Math.min(box.width / 2 / Math.abs(dx), box.height / 2 / Math.abs(dy), 1);
  return { x: box.x + dx * share, y: box.y + dy * share };
}

function frameOf(boxes, routes) {
  const areas = [...boxes, ...routes.flatMap((route) => [...route.points, { ...route.middle, width: route.width }])];
  const span = (axis, size) => {
    const ends = areas.flatMap((area) => [area[axis] - (area[size] || 0) / 2, area[axis] + (area[size] || 0) / 2]);
    const [least, most] = [Math.min, Math.max].map((pick) => ends.reduce((a, b) => pick(a, b), ends[0] ?? 0));
    return [least - MARGIN, most - least + 2 * MARGIN];
  };
  const [[x, width], [y, height]] = [span("x", "width"), span("y", "height")];
  return { x, y, width, height };
}
