// An instance's path and compensations, on the drawing of each machine that it entered.

import { Canvas } from "./canvas.js";
import { arrange } from "./layout.js";
import { byId, html, own, parse, svg } from "./tools.js";

const shown = new Map(); // Each machine's canvas stays through a live refresh, and so does the view on it.

function badge({ word, tone }, count, right, row) {
  const text = count > 1 ? `${word} ×${count}` : word;
  const width = text.length * 6.4 + 14;
  const parts = [svg("rect", { x: -width / 2, y: -8, width, height: 16, rx: 8 }), svg("text", { y: 3.5 }, text)];
  return svg("g", { class: `badge ${tone}`, transform: `translate(${Math.max(right + 10 - width / 2, width / 2 + 10)} ${row * 25})` }, parts);
}

function mark(box, found) {
  box.tone = !found ? "unvisited" : (found.tone ?? box.tone);
  box.element.setAttribute("class", `box ${box.tone}`);
  if (!found) return;
  const { word, count, error } = found;
  box.element.dataset.mark = word;
  if (word !== "reached" || count > 1) box.element.append(badge({ word, tone: box.tone }, count, box.width / 2, -1));
  if (!error) return;
  const name = error.split(".").at(-1);
  box.element.append(badge({ word: name.length > 26 ? `${name.slice(0, 25)}…` : name, tone: "bad error" }, 1, box.width / 2, 1));
  box.element.querySelector("title").append(`\n${error}`);
}

function newCanvas({ name, version, link }, height) {
  const heading = html("h2", {}, shown.size ? `Path in the sub-machine ${name}` : "Path");
  const element = html("div", { class: "canvas" });
  element.style.height = `min(${Math.max(260, height + 60)}px, max(420px, 76vh))`;
  byId("instance").append(html("section", { class: "card" }, html("header", {}, heading, html("a", { href: link }, `${name}, version ${version}`)), element));
  return new Canvas(element);
}

function show(drawing) {
  const { link, definition, marks, taken, focus } = drawing;
  const arranged = arrange(definition);
  const isNew = !shown.has(link);
  if (isNew) shown.set(link, newCanvas(drawing, arranged.frame.height));
  const decorate = () => {
    for (const box of arranged.boxes.values()) mark(box, own(marks, box.name));
    for (const { kind, source, field, element } of arranged.routes) {
      const isTaken = kind === "start" || own(taken, source)?.includes(field);
      element.classList.add(isTaken ? "taken" : "unvisited");
      if (isTaken) element.parentNode.append(element); // Above the edges that share its last stretch.
    }
  };
  shown.get(link).show(arranged, decorate, isNew ? focus : null);
}

// The console's live refresh replaces the data.
const showAll = () => parse(byId("instance-data").firstElementChild.dataset.drawings).forEach(show);
new MutationObserver(showAll).observe(byId("instance-data"), { childList: true });
showAll();
