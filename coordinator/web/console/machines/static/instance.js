// An instance's path and compensations, on the drawing of each machine that it entered.

import { draw, scaleToFit } from "./drawing.js";
import { arrange } from "./layout.js";
import { byId, html, parse, svg } from "./tools.js";

const TONES = { done: "good", running: "busy", failed: "bad", failing: "bad", unknown: "warn", compensated: "warn", "to compensate": "warn" };

function mark(box, found) {
  if (!found) return box.element.classList.add("unvisited");
  const { word, count } = found;
  if (TONES[word]) box.element.setAttribute("class", `box ${TONES[word]}`);
  box.element.dataset.mark = word;
  if (word === "reached" && count === 1) return;
  const text = count > 1 ? `${word} ×${count}` : word;
  const width = text.length * 6 + 12;
  const badge = svg("g", { class: "badge", transform: `translate(${Math.max(box.width / 2 + 10 - width / 2, width / 2 + 12)} -25)` });
  badge.append(svg("rect", { x: -width / 2, y: -8, width, height: 16, rx: 8 }), svg("text", { y: 3.5 }, text));
  box.element.append(badge);
}

function card({ name, version, link, definition, edges, marks, taken }, position) {
  const arranged = arrange(definition, edges);
  const picture = draw(arranged, scaleToFit(arranged.frame, byId("instance").clientWidth - 4));
  for (const box of arranged.boxes.values()) mark(box, Object.hasOwn(marks, box.name) && marks[box.name]);
  for (const route of arranged.routes) route.element.classList.add(route.kind === "start" || taken.includes(route.position) ? "taken" : "unvisited");
  const heading = html("h2", {}, position ? `Path in the sub-machine ${name}` : "Path");
  const header = html("header", {}, heading, html("a", { href: link }, `${name}, version ${version}`));
  return html("section", { class: "card" }, header, html("div", { class: "canvas" }, picture));
}

function show() {
  const canvases = () => [...byId("instance").querySelectorAll(".canvas")];
  const scrolled = canvases().map((canvas) => canvas.scrollLeft);
  byId("instance").replaceChildren(...parse(byId("instance-data").firstElementChild.dataset.drawings).map(card));
  canvases().forEach((canvas, position) => (canvas.scrollLeft = scrolled[position] ?? (canvas.scrollWidth - canvas.clientWidth) / 2));
}

// The console's live refresh replaces the data.
new MutationObserver(show).observe(byId("instance-data"), { childList: true });
show();
