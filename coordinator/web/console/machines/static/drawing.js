// An arranged machine as SVG. The designer and an instance's page add their own classes and controls to it.

import { detailOf } from "./model.js";
import { svg } from "./tools.js";

const TONES = new Map([["Succeed", "good"], ["Fail", "bad"], ["CompensationTrigger", "warn"], ["Choice", "plain"], ["Wait", "plain"]]);
const CORNER = 9;

function shapeOf({ type, width, height }) {
  const [x, y] = [width / 2, height / 2];
  if (type === "Choice") return svg("polygon", { class: "shape", points: [-x, 0, 14 - x, -y, x - 14, -y, x, 0, x - 14, y, 14 - x, y] });
  const rx = type === "Succeed" || type === "Fail" ? y : 8;
  return svg("rect", { class: "shape", x: -x, y: -y, width, height, rx });
}

function drawBox(box, compensations) {
  const side = box.width / 2;
  box.tone = compensations.has(box) ? "warn" : (TONES.get(box.type) ?? "busy");
  box.element = svg(
    "g",
    { class: `box ${box.tone}`, transform: `translate(${box.x} ${box.y})`, "data-state": box.name },
    svg("title", {}, `${box.name}\n${detailOf(box.state)}`),
    shapeOf(box),
    box.type === "SubStateMachine" && svg("path", { class: "shape", d: `M${6 - side},-22v44M${side - 6},-22v44` }),
    box.type === "Wait" && svg("path", { class: "shape", d: `M${-side},-30a8,8 0 1 0 0.01,0M${-side},-27v5h4`, transform: "translate(4 2)" }),
    svg("text", { class: "name", y: -2 }, box.title),
    svg("text", { class: "detail", y: 14 }, box.detail),
  );
  return box.element;
}

function roundedPath(points) {
  const towards = (from, to) => {
    const length = Math.hypot(to.x - from.x, to.y - from.y) || 1;
    const share = Math.min(CORNER, length / 2) / length;
    return `${from.x + (to.x - from.x) * share},${from.y + (to.y - from.y) * share}`;
  };
  const corners = points.slice(1, -1).map((at, n) => `L${towards(at, points[n])}Q${at.x},${at.y} ${towards(at, points[n + 2])}`);
  return `M${points[0].x},${points[0].y}${corners.join("")}L${points.at(-1).x},${points.at(-1).y}`;
}

function drawRoute(route) {
  const { points, middle, width, label } = route;
  const [before, tip] = points.slice(-2);
  const d = roundedPath(points);
  const degrees = (Math.atan2(tip.y - before.y, tip.x - before.x) * 180) / Math.PI;
  route.element = svg(
    "g",
    { class: `route ${route.kind}`, "data-edge": route.source && `${route.source} → ${route.target}`, "data-field": route.field },
    svg("title", {}, label),
    svg("path", { class: "reach", d }),
    svg("path", { class: "casing", d }),
    svg("path", { class: "line", d }),
    svg("path", { class: "tip", d: "M0,0L-9,-4.5L-9,4.5Z", transform: `translate(${tip.x} ${tip.y}) rotate(${degrees})` }),
    label && svg("rect", { x: middle.x - width / 2, y: middle.y - 8, width, height: 16, rx: 5 }),
    label && svg("text", { x: middle.x, y: middle.y + 4 }, route.text),
  );
  return route.element;
}

// Each box and route gains its `element`.
export function draw({ boxes, routes, start }) {
  const compensations = new Set(routes.filter((route) => route.kind === "compensate").map((route) => route.to));
  const origin = start && svg("circle", { class: "origin", cx: start.x, cy: start.y, r: start.width / 2 });
  return [
    svg("g", {}, routes.toSorted((a, b) => (b.kind === "catch") - (a.kind === "catch")).map(drawRoute)),
    svg("g", {}, origin, [...boxes.values()].map((box) => drawBox(box, compensations))),
  ];
}
