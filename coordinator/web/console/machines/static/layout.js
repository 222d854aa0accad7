// Where states and edges go: where the definition's `style.bounds` put them, or else in lanes.

import { placeInLanes } from "./lanes.js";
import { detailOf, edgesOf, statesOf } from "./model.js";
import { routeAll } from "./routing.js";
import { isMap, textOf } from "./tools.js";

export const BOX_HEIGHT = 46;
export const MAX_STATES = 1000;
const MARGIN = 24;
const SEATA_STRETCH = 1.8; // Seata's designer draws narrower boxes, so its layouts need more room here.
const START_SIZE = 14;
const WIDEST_TEXT = 200;
const WIDEST_LABEL = 150;
const SMALL_TYPES = ["Choice", "Succeed", "Fail", "CompensationTrigger"];

const ruler = new OffscreenCanvas(1, 1).getContext("2d");
const family = getComputedStyle(document.body).fontFamily;

// Returns the text, cut if need be, and its width.
function fitted(text, font, widest) {
  ruler.font = `${font} ${family}`;
  const letters = [...text.slice(0, 80)];
  let shown = letters.join("");
  while (ruler.measureText(shown).width > widest) shown = `${letters.slice(0, --letters.length).join("")}…`;
  return [shown, Math.ceil(ruler.measureText(shown).width)];
}

export function boundsOf(holder) {
  const [x, y, width, height] = ["x", "y", "width", "height"].map((key) => parseFloat(textOf(holder?.style?.bounds?.[key])));
  return Number.isFinite(x + y + width + height) ? { x, y, width, height } : null;
}

// Seata's designer keeps the place of its start node at the top level.
export const isFromSeata = (definition) => boundsOf(definition) !== null;

function boxOf(name, state) {
  const [[title, titleWidth], [detail, detailWidth]] = [fitted(name, "600 13px", WIDEST_TEXT), fitted(detailOf(state), "11px", WIDEST_TEXT)];
  const width = 2 * Math.ceil(Math.max(titleWidth, detailWidth, 64) / 2) + (state.Type === "Choice" ? 44 : 28);
  return { name, state, type: state.Type, title, detail, width, height: BOX_HEIGHT, saved: boundsOf(state) };
}

// Returns boxes with their centres. `anchors` maps a new state's name to the state that it was added beside.
export function place(definition, anchors = new Map()) {
  const states = Object.entries(statesOf(definition)).filter(([name]) => name !== "@type"); // A hint for Java.
  const boxes = new Map((states.length > MAX_STATES ? [] : states).map(([name, state]) => [name, boxOf(name, isMap(state) ? state : {})]));
  const all = [...boxes.values()];
  for (const box of all) box.anchor = boxes.get(anchors.get(box.name));
  const routes = edgesOf(definition).filter(({ source, target }) => boxes.has(source) && boxes.has(target)).map((edge) => {
    const [text, width] = fitted(edge.label, "11px", WIDEST_LABEL);
    return { ...edge, text, width: width && width + 10, from: boxes.get(edge.source), to: boxes.get(edge.target) };
  });
  const labelRoom = Math.max(20, ...routes.map((route) => (route.kind === "compensate" ? 0 : route.width))) + 28;
  const first = boxes.get(textOf(definition.StartState));
  const isByHand = all.some((box) => box.saved);
  const stretch = isFromSeata(definition) || all.some((box) => box.saved && box.saved.height !== BOX_HEIGHT) ? SEATA_STRETCH : 1;
  if (isByHand) placeAsSaved(all, routes, stretch);
  else {
    const tasks = all.filter((box) => !SMALL_TYPES.includes(box.type));
    const width = Math.max(150, ...tasks.map((box) => box.width));
    for (const box of tasks) box.width = width;
    placeInLanes(all, routes, first, labelRoom);
  }
  const origin = isByHand && boundsOf(definition);
  const start = first && { ...(origin ? centreOf(origin, stretch) : { x: first.x, y: first.y - 64 }), width: START_SIZE, height: START_SIZE };
  return { boxes, routes, first, start, isByHand, stretch, labelRoom };
}

// The same, with routes through points and the frame around all.
export function arrange(definition, anchors) {
  const placed = place(definition, anchors);
  const { boxes, routes, first, start, labelRoom } = placed;
  if (start) routes.push({ kind: "start", label: "", width: 0, from: start, to: first });
  const all = [...boxes.values(), ...(start ? [start] : [])];
  routeAll(routes, all, labelRoom);
  return { ...placed, frame: frameOf([...all, ...routes.flatMap((route) => [...route.points, { ...route.middle, width: route.width }])]) };
}

const centreOf = ({ x, y, width, height }, stretch) => ({ x: (x + width / 2) * stretch, y: y + height / 2 });

// A state with no saved place takes the first free one near the state that leads to it.
function placeAsSaved(boxes, routes, stretch) {
  const placed = boxes.filter((box) => box.saved);
  for (const box of placed) Object.assign(box, centreOf(box.saved, stretch), stretch === 1 && { width: Math.max(box.width, box.saved.width) });
  for (const box of boxes.filter((box) => !box.saved)) {
    const anchor = routes.find((route) => route.to === box && placed.includes(route.from))?.from ?? box.anchor;
    const { x, y } = placed.includes(anchor) ? anchor : placed.reduce((a, b) => (a.y > b.y ? a : b));
    Object.assign(box, { x, y: y + 120 });
    while (placed.some((other) => Math.abs(other.x - box.x) < (other.width + box.width) / 2 + 70 && Math.abs(other.y - box.y) < 100)) box.x += 40;
    placed.push(box);
  }
}

function frameOf(areas) {
  const span = (axis, size) => {
    const ends = areas.flatMap((area) => [area[axis] - (area[size] || 0) / 2, area[axis] + (area[size] || 0) / 2]);
    const [least, most] = [Math.min, Math.max].map((pick) => ends.reduce((a, b) => pick(a, b), ends[0] ?? 0));
    return [(least + most) / 2, most - least + 2 * MARGIN];
  };
  const [[x, width], [y, height]] = [span("x", "width"), span("y", "height")];
  return { x, y, width, height };
}
