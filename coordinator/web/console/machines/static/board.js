// The drawing as a control: select a state or an edge, move a state, drag from a port to connect.

import { draw, scaleToFit } from "./drawing.js";
import { html, svg } from "./tools.js";

const TASK_PORTS = ["compensate", "next", "catch"];
const PORTS = new Map([
  ["ServiceTask", TASK_PORTS],
  ["SubStateMachine", TASK_PORTS],
  ["Choice", [null, "choice", "default"]],
  ["CompensationTrigger", [null, "next", null]],
]);
const PORT_HINTS = { next: "the next state", choice: "a choice's state", default: "the default state", catch: "the state after an error", compensate: "the task that undoes this one" };
const DRAG_PIXELS = 4;

export class Board {
  #canvas;
  #on;
  #picture;
  #arranged;
  #scale = null; // Fits the canvas until somebody zooms.

  // `on` has select(name, edge), connect(source, kind, target), move(name, to) and remove(name).
  constructor(canvas, on) {
    this.#canvas = canvas;
    this.#on = on;
    canvas.addEventListener("pointerdown", (event) => event.target.closest(".box, .route") || on.select(null));
  }

  show(arranged) {
    this.#arranged = arranged;
    if (!arranged.boxes.size) {
      const advice = html("p", {}, "Add a task, then drag from the dots on its sides to connect it.");
      return this.#canvas.replaceChildren(html("div", { class: "empty" }, html("strong", {}, "No states yet"), advice));
    }
    const focused = document.activeElement.dataset?.state;
    this.#picture = draw(arranged, this.#scale ?? this.#fit());
    for (const box of arranged.boxes.values()) this.#equip(box);
    for (const route of arranged.routes) {
      route.element.addEventListener("pointerdown", (event) => {
        event.preventDefault(); // Or the browser takes the focus away from the edge's field.
        this.#on.select(route.source ?? route.to.name, route);
      });
    }
    this.#canvas.replaceChildren(this.#picture);
    arranged.boxes.get(focused)?.element.focus();
  }

  mark(selected, faulty) {
    for (const { name, element } of this.#arranged.boxes.values()) {
      element.classList.toggle("selected", name === selected);
      element.classList.toggle("faulty", faulty.has(name));
    }
  }

  zoom(factor) {
    this.#scale = Math.min(2, Math.max(0.2, (this.#scale ?? this.#fit()) * factor));
  }

  #fit() {
    return scaleToFit(this.#arranged.frame, this.#canvas.clientWidth, this.#canvas.clientHeight);
  }

  #equip(box) {
    const { element, name, width, height } = box;
    for (const [attribute, value] of [["tabindex", 0], ["role", "button"], ["aria-label", name]]) element.setAttribute(attribute, value);
    element.addEventListener("keydown", ({ key }) => {
      if (key === "Enter" || key === " ") this.#on.select(name);
      if (key === "Delete" || key === "Backspace") this.#on.remove(name);
    });
    element.addEventListener("pointerdown", (event) => {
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
    const grabbed = this.#point(event);
    const place = (point) => ({ x: box.x + point.x - grabbed.x, y: box.y + point.y - grabbed.y });
    const follow = (point) => box.element.setAttribute("transform", `translate(${place(point).x} ${place(point).y})`);
    this.#drag(event, follow, (point) => (point ? this.#on.move(box.name, place(point)) : follow(grabbed)));
  }

  #dragEdge(event, source, kind, from) {
    const line = this.#picture.appendChild(svg("path", { class: `rubber ${kind}` }));
    const follow = (point) => line.setAttribute("d", `M${from.x},${from.y}L${point.x},${point.y}`);
    this.#drag(event, follow, (point) => {
      line.remove();
      const isUnder = (box) => Math.abs(point.x - box.x) <= box.width / 2 && Math.abs(point.y - box.y) <= box.height / 2;
      const target = point && [...this.#arranged.boxes.values()].findLast(isUnder);
      if (target && target.name !== source) this.#on.connect(source, kind, target.name);
    });
  }

  // Calls `end` with where the pointer was let go, or with null if it only clicked.
  #drag(first, follow, end) {
    const done = new AbortController();
    const hasMoved = (event) => Math.hypot(event.clientX - first.clientX, event.clientY - first.clientY) > DRAG_PIXELS;
    const finish = (event) => {
      done.abort();
      end(event.type === "pointerup" && hasMoved(event) ? this.#point(event) : null);
    };
    addEventListener("pointermove", (event) => hasMoved(event) && follow(this.#point(event)), { signal: done.signal });
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, finish, { signal: done.signal });
  }

  #point({ clientX, clientY }) {
    return new DOMPoint(clientX, clientY).matrixTransform(this.#picture.getScreenCTM().inverse());
  }
}
