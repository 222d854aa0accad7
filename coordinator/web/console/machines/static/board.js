// The canvas as an editor: select or delete a state or an edge, move a state, drag from a port to connect.

import { Canvas } from "./canvas.js";
import { MAX_STATES } from "./layout.js";
import { html, svg } from "./tools.js";

const TASK_PORTS = ["compensate", "next", "catch"];
const PORTS = new Map([
  ["ServiceTask", TASK_PORTS],
  ["SubStateMachine", TASK_PORTS],
  ["Wait", [null, "next", "catch"]],
  ["Choice", [null, "choice", "default"]],
  ["CompensationTrigger", [null, "next", null]],
]);
const PORT_HINTS = {
  next: "the next state",
  choice: "a choice's state",
  default: "the default state",
  catch: "the state after an error",
  compensate: "the task that undoes this one",
};
const DRAG_PIXELS = 4;
const SNAP_PIXELS = 10;

export class Board {
  canvas;
  #on;
  #advice = html("div", { class: "empty" });

  // `on` has select(name, field), remove(), connect(source, kind, target) and move(name, to).
  // With a `field`, the selection is that edge of the state.
  constructor(element, on) {
    this.#on = on;
    this.canvas = new Canvas(element, { isEditable: true, onFind: (name) => on.select(name) });
    element.append(this.#advice);
    element.querySelector(".picture").addEventListener("click", (event) => event.target === event.currentTarget && on.select(null));
    element.querySelector(".picture").addEventListener("keydown", ({ key }) => {
      if (key === "Delete" || key === "Backspace") on.remove();
      if (key === "Escape") on.select(null);
    });
  }

  show(arranged, hasTooMany, selected, selectedBefore) {
    const advice = hasTooMany
      ? ["Too many states to draw", `A machine may have ${MAX_STATES}.`]
      : ["No states yet", "Add a task, then drag from the dots on its sides to connect it."];
    this.#advice.replaceChildren(html("strong", {}, advice[0]), html("p", {}, advice[1]));
    this.#advice.hidden = arranged.boxes.size > 0;
    const hadFocus = this.canvas.layer.contains(document.activeElement);
    const equip = () => {
      for (const box of arranged.boxes.values()) this.#equip(box);
      for (const route of arranged.routes) route.element.addEventListener("click", () => this.#on.select(route.source ?? route.to.name, route.field));
    };
    this.canvas.show(arranged, equip, selected, selectedBefore);
    if (hadFocus) this.canvas.focus();
  }

  // `tones` maps a state's name to "bad" or "warn".
  mark(selected, field, tones) {
    const { boxes, routes } = this.canvas.arranged;
    for (const { name, element, dot } of boxes.values()) {
      element.classList.toggle("selected", name === selected && !field);
      for (const one of [element, dot]) one.dataset.fault = tones.get(name) ?? "";
    }
    for (const route of routes) {
      const isSelected = route.element.classList.toggle("selected", route.source === selected && route.field === field);
      if (isSelected) route.element.parentNode.append(route.element); // Above the edges that share its last stretch.
    }
  }

  #equip(box) {
    const { element, name, width, height } = box;
    for (const [attribute, value] of [["tabindex", 0], ["role", "button"], ["aria-label", name]]) element.setAttribute(attribute, value);
    element.addEventListener("focus", () => {
      if (element.matches(":active")) return;
      this.#on.select(name);
      this.canvas.reveal(box);
    });
    element.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      this.#on.select(name);
      if (!event.target.dataset.port) this.#dragBox(event, box);
    });
    const places = [[-width / 2, 0], [0, height / 2], [width / 2, 0]];
    (PORTS.get(box.type) ?? []).forEach((kind, side) => {
      if (!kind) return;
      const [cx, cy] = places[side];
      const onpointerdown = (event) => this.#dragEdge(event, name, kind, { x: box.x + cx, y: box.y + cy });
      element.append(svg("circle", { class: `port ${kind}`, "data-port": kind, cx, cy, r: 6, onpointerdown }, svg("title", {}, `Drag to ${PORT_HINTS[kind]}`)));
    });
  }

  #dragBox(event, box) {
    const grabbed = this.canvas.pointAt(event);
    const others = [...this.canvas.arranged.boxes.values()].filter((other) => other !== box);
    const snapped = (point, axis) => {
      const wanted = box[axis] + point[axis] - grabbed[axis];
      return others.find((other) => Math.abs(other[axis] - wanted) < SNAP_PIXELS)?.[axis] ?? wanted;
    };
    const place = (point) => ({ x: snapped(point, "x"), y: snapped(point, "y") });
    const put = ({ x, y }) => box.element.setAttribute("transform", `translate(${x} ${y})`);
    this.#drag(event, (point) => put(place(point)), (point) => {
      put(box);
      if (!point) return;
      this.canvas.hold();
      this.#on.move(box.name, place(point));
    });
  }

  #dragEdge(event, source, kind, from) {
    const line = this.canvas.layer.appendChild(svg("path", { class: `rubber ${kind}` }));
    const follow = (point) => line.setAttribute("d", `M${from.x},${from.y}L${point.x},${point.y}`);
    this.#drag(event, follow, (point) => {
      line.remove();
      const isUnder = (box) => Math.abs(point.x - box.x) <= box.width / 2 && Math.abs(point.y - box.y) <= box.height / 2;
      const target = point && [...this.canvas.arranged.boxes.values()].findLast(isUnder);
      if (target && target.name !== source) this.#on.connect(source, kind, target.name);
    });
  }

  // Calls `end` with where the pointer was let go, or with null if it only clicked.
  #drag(first, follow, end) {
    const done = new AbortController();
    let hasMoved = false;
    const move = (event) => {
      hasMoved ||= Math.hypot(event.clientX - first.clientX, event.clientY - first.clientY) > DRAG_PIXELS;
      if (hasMoved) follow(this.canvas.pointAt(event));
    };
    const finish = (event) => {
      done.abort();
      end(event.type === "pointerup" && hasMoved ? this.canvas.pointAt(event) : null);
    };
    addEventListener("pointermove", move, { signal: done.signal });
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, finish, { signal: done.signal });
  }
}
