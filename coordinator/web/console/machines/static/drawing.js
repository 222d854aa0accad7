// An arranged machine as SVG. The designer and an instance's page add their own classes and controls to it.

import { clipped } from "./layout.js";
import { svg } from "./tools.js";

const TONES = { Succeed: "good", Fail: "bad", CompensationTrigger: "warn", Choice: "plain" };

function shapeOf({ type, width, height }) {
  const [x, y] = [width / 2, height / 2];
  if (type === "Choice") return svg("polygon", { class: "shape", points: [-x, 0, 14 - x, -y, x - 14, -y, x, 0, x - 14, y, 14 - x, y] });
  const rx = type === "Succeed" || type === "Fail" ? y : 8;
  return svg("rect", { class: "shape", x: -x, y: -y, width, height, rx });
}

function drawBox(box) {
  const edgeOfSubMachine = `M${6 - box.width / 2},-22v44M${box.width / 2 - 6},-22v44`;
  box.element = svg(
    "g",
    { class: `box ${Object.hasOwn(TONES, box.type) ? TONES[box.type] : "busy"}`, transform: `translate(${box.x} ${box.y})`, "data-state": box.name },
    svg("title", {}, `${box.name}\n${box.detail}`),
    shapeOf(box),
    box.type === "SubStateMachine" && svg("path", { class: "shape", d: edgeOfSubMachine }),
    svg("text", { class: "name", y: -2 }, clipped(box.name)),
    svg("text", { class: "detail", y: 14 }, clipped(box.detail)),
  );
  return box.element;
}

function drawRoute(route) {
  const { points, middle, width, label } = route;
  const halfway = (a, b) => `${(a.x + b.x) / 2},${(a.y + b.y) / 2}`;
  const [before, tip] = points.slice(-2);
  const bends = points.slice(1, -1).map((point, index) => `L${halfway(points[index], point)}Q${point.x},${point.y} ${halfway(point, points[index + 2])}`);
  const d = `M${points[0].x},${points[0].y}${bends.join("")}L${tip.x},${tip.y}`;
  const degrees = (Math.atan2(tip.y - before.y, tip.x - before.x) * 180) / Math.PI;
  route.element = svg(
    "g",
    { class: `route ${route.kind}`, "data-edge": route.source && `${route.source} → ${route.target}` },
    svg("title", {}, label),
    svg("path", { class: "reach", d }),
    svg("path", { class: "line", d }),
    svg("path", { class: "tip", d: "M0,0L-9,-4.5L-9,4.5Z", transform: `translate(${tip.x} ${tip.y}) rotate(${degrees})` }),
    label && svg("rect", { x: middle.x - width / 2, y: middle.y - 9, width, height: 18, rx: 5 }),
    label && svg("text", { x: middle.x, y: middle.y + 4 }, clipped(label)),
  );
  return route.element;
}

// Each box and route gains its `element`.
export function draw({ boxes, routes, start, frame }, scale = 1) {
  const { x, y, width, height } = frame;
  return svg(
    "svg",
    { class: "machine", viewBox: [x, y, width, height].join(" "), width: width * scale, height: height * scale, role: "group", "aria-label": "Drawing" },
    routes.map(drawRoute),
    start && svg("circle", { class: "origin", cx: start.x, cy: start.y, r: start.width / 2 }),
    [...boxes.values()].map(drawBox),
  );
}

// Large machines shrink to the room that there is, but not so far that they cannot be read.
export const scaleToFit = (frame, width, height = Infinity) => Math.max(0.65, Math.min(1, width / frame.width, height / frame.height));
