// A window on a drawing, with pan, zoom, fit, search and an overview. The designer and an instance's page share it.

// These builds add themselves to the global `d3`. Each comes after those that it needs.
import "./vendor/d3/d3-color.min.js";
import "./vendor/d3/d3-dispatch.min.js";
import "./vendor/d3/d3-ease.min.js";
import "./vendor/d3/d3-timer.min.js";
import "./vendor/d3/d3-selection.min.js";
import "./vendor/d3/d3-interpolate.min.js";
import "./vendor/d3/d3-drag.min.js";
import "./vendor/d3/d3-transition.min.js";
import "./vendor/d3/d3-zoom.min.js";

import { draw } from "./drawing.js";
import { LAYOUT_KEYS, RULE_KEYS, TARGET_KEYS } from "./model.js";
import { button, html, svg } from "./tools.js";

const READABLE_SCALE = 0.8; // A drawing is never shown smaller than this unless somebody asks.
const ZOOM_STEP = 1.25;
const PADDING = 36;
const CONTROLS_HEIGHT = 40;
const ARROWS = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] };
const NOT_SEARCHED = new Set([...LAYOUT_KEYS, ...Object.values(TARGET_KEYS), ...Object.values(RULE_KEYS)]);
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

export class Canvas {
  layer = svg("g", { class: "machine" });
  arranged = null;
  #picture = svg("svg", { class: "picture", tabindex: 0, role: "group", "aria-label": "Drawing" }, this.layer);
  #window = svg("rect", { class: "window" });
  #overview = svg("svg", { class: "overview", preserveAspectRatio: "none", "aria-hidden": "true" });
  #search = html("input", { type: "search", placeholder: "Find a state", "aria-label": "Find a state", spellcheck: "false" });
  #count = html("span", { class: "muted", "aria-live": "polite" });
  #percent = button("100%", () => this.#apply("scaleTo", 1), "small quiet", { title: "Actual size" });
  #zoom = d3.zoom().scaleExtent([0.005, 2.5]).clickDistance(4);
  #found = [];
  #hasMoved = false; // Until then, a drawing that is small enough stays fitted.
  #width = 0; // Of the picture, when the view was last set.
  #onFind;

  // An editable canvas leaves its boxes to be dragged. Any other leaves the wheel and one finger to the page until it has the focus.
  constructor(element, { isEditable = false, onFind = () => {} } = {}) {
    this.#onFind = onFind;
    const step = (label, title, factor) => button(label, () => this.#apply("scaleBy", factor), "small quiet", { "aria-label": title, title });
    const zooming = [step("−", "Zoom out", 1 / ZOOM_STEP), this.#percent, step("+", "Zoom in", ZOOM_STEP), button("Fit", () => this.fit(), "small quiet")];
    element.append(this.#picture, html("div", { class: "finder" }, this.#search, this.#count), html("div", { class: "zooming" }, zooming), this.#overview);
    const isActive = () => isEditable || element.matches(":focus-within");
    this.#zoom
      .filter((event) => {
        if (event.type === "wheel") return event.ctrlKey || event.metaKey;
        return !event.button && !(isEditable && event.target.closest(".box")) && (isActive() || event.touches?.length !== 1);
      })
      .wheelDelta((event) => clamp(-event.deltaY * (event.deltaMode ? 0.1 : 0.015), -0.3, 0.3))
      .on("zoom", (event) => this.#follow(event));
    d3.select(this.#picture).call(this.#zoom).on("dblclick.zoom", null);
    this.#picture.addEventListener("wheel", (event) => isActive() && this.#scroll(event), { passive: false });
    this.#picture.addEventListener("keydown", (event) => this.#press(event));
    this.#search.addEventListener("input", () => (this.#match(), this.#next(0)));
    this.#search.addEventListener("keydown", (event) => event.key === "Enter" && this.#next(event.shiftKey ? -1 : 1));
    for (const type of ["pointerdown", "pointermove"]) this.#overview.addEventListener(type, (event) => event.buttons === 1 && this.#jump(event));
    new ResizeObserver(() => this.arranged && this.#resize()).observe(element);
  }

  // `decorate` marks the elements. The state named by `focus` keeps its place on the screen, or comes into view.
  show(arranged, decorate, focus, focusBefore = focus) {
    const [before, box, isFirst] = [this.arranged?.boxes.get(focusBefore), arranged.boxes.get(focus), !this.arranged?.boxes.size];
    this.arranged = arranged;
    this.layer.replaceChildren(...draw(arranged));
    decorate();
    this.#drawOverview();
    this.#match();
    if (this.#staysFitted()) this.#fit();
    else if (isFirst) this.#open(box ?? arranged.first);
    else if (before && box && !arranged.isByHand) this.#apply("translateBy", before.x - box.x, before.y - box.y);
    if (box) this.reveal(box);
    this.#drawWindow();
  }

  // The next drawing is shown as if it were the first.
  reset() {
    [this.arranged, this.#hasMoved] = [null, false];
  }

  // Stops the fitting, so that the drawing does not move under the pointer.
  hold() {
    this.#hasMoved = true;
  }

  focus() {
    this.#picture.focus({ preventScroll: true });
  }

  fit() {
    this.#fit();
    this.#hasMoved = this.#fittingScale() < READABLE_SCALE;
  }

  // Pans as little as it must, unless the box is far away or too small to read.
  reveal(box, isReadable = false) {
    const { x, y, k } = this.#transform;
    const overhang = (centre, size, room, padding) => Math.max(0, padding - (centre - size / 2)) - Math.max(0, centre + size / 2 - (room - padding));
    const dx = overhang(box.x * k + x, box.width * k, this.#picture.clientWidth, 12);
    const dy = overhang(box.y * k + y, box.height * k, this.#picture.clientHeight, CONTROLS_HEIGHT);
    const middle = { x: (this.#picture.clientWidth / 2 - x) / k, y: (this.#picture.clientHeight / 2 - y) / k };
    if (isReadable && k < READABLE_SCALE) this.#centre(box, 1);
    else if (Math.abs(dy) > box.height * 2 || Math.abs(dx) > box.width) this.#centre({ x: dx ? box.x : middle.x, y: dy ? box.y : middle.y }, k);
    else if (dx || dy) this.#apply("translateBy", dx / k, dy / k);
  }

  pointAt({ clientX, clientY }) {
    return new DOMPoint(clientX, clientY).matrixTransform(this.layer.getScreenCTM().inverse());
  }

  get #transform() {
    return d3.zoomTransform(this.#picture);
  }

  #apply(method, ...values) {
    this.#hasMoved = true;
    this.#zoom[method](d3.select(this.#picture), ...values);
  }

  #follow({ transform, sourceEvent }) {
    this.#hasMoved ||= Boolean(sourceEvent);
    this.#width = this.#picture.clientWidth;
    this.layer.setAttribute("transform", transform);
    this.#percent.textContent = `${Math.round(transform.k * 100)}%`;
    this.#drawWindow();
  }

  // What was in the middle stays there.
  #resize() {
    const growth = this.#picture.clientWidth - this.#width;
    if (this.#staysFitted()) this.#fit();
    else this.#apply("translateBy", growth / 2 / this.#transform.k, 0);
  }

  #fittingScale() {
    const { width, height } = this.arranged.frame;
    return clamp(Math.min(this.#picture.clientWidth / width, (this.#picture.clientHeight - CONTROLS_HEIGHT) / height), 0.005, 1);
  }

  #staysFitted() {
    return !this.#hasMoved && this.#fittingScale() >= READABLE_SCALE;
  }

  #fit() {
    this.#centre(this.arranged.frame, this.#fittingScale());
    this.#hasMoved = false;
  }

  #centre({ x, y }, scale) {
    const { clientWidth, clientHeight } = this.#picture;
    this.#apply("transform", d3.zoomIdentity.translate(clientWidth / 2, clientHeight / 2).scale(scale).translate(-x, -y));
  }

  // Shows the box at a readable size, with as much of the drawing around it as there is room for.
  #open(box) {
    const { frame } = this.arranged;
    const scale = clamp(this.#picture.clientWidth / frame.width, READABLE_SCALE, 1);
    const within = (axis, size, room) => {
      const play = Math.max(0, frame[size] - room / scale) / 2;
      return clamp((box ?? frame)[axis], frame[axis] - play, frame[axis] + play);
    };
    this.#centre({ x: within("x", "width", this.#picture.clientWidth), y: within("y", "height", this.#picture.clientHeight - 2 * PADDING) }, scale);
  }

  #scroll(event) {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const unit = -(event.deltaMode ? 16 : 1) / this.#transform.k;
    const [dx, dy] = event.shiftKey && !event.deltaX ? [event.deltaY, 0] : [event.deltaX, event.deltaY];
    this.#apply("translateBy", dx * unit, dy * unit);
  }

  #press(event) {
    const { key } = event;
    if (event.ctrlKey || event.metaKey) {
      if (key !== "f") return;
      this.#search.select();
    } else if (key in ARROWS) this.#apply("translateBy", ...ARROWS[key].map((pixels) => pixels / this.#transform.k));
    else if (key === "+" || key === "=" || key === "-") this.#apply("scaleBy", key === "-" ? 1 / ZOOM_STEP : ZOOM_STEP);
    else if (key === "0") this.fit();
    else return;
    event.preventDefault();
  }

  // The state with exactly this name comes first, then those with it in their names, then those with it in an attribute.
  #match() {
    const wanted = this.#search.value.trim().toLowerCase();
    const values = (box) => JSON.stringify(Object.entries(box.state).flatMap(([key, value]) => (NOT_SEARCHED.has(key) ? [] : [value])));
    const ranks = (box) => [box.name.toLowerCase() === wanted, ...[box.name, `${box.detail} ${values(box)}`].map((text) => text.toLowerCase().includes(wanted))];
    const rank = (box) => ranks(box).indexOf(true);
    const boxes = [...this.arranged.boxes.values()];
    this.#found = wanted ? boxes.filter((box) => rank(box) >= 0).sort((a, b) => rank(a) - rank(b) || a.y - b.y) : [];
    for (const box of boxes) for (const element of [box.element, box.dot]) element.classList.toggle("found", this.#found.includes(box));
    this.#count.textContent = !wanted ? "" : this.#found.length ? `${this.#found.length} found` : "None";
  }

  #next(step) {
    const found = this.#found;
    if (!found.length) return;
    const position = step && (Number(this.#count.dataset.position) + step + found.length) % found.length;
    this.#count.dataset.position = position;
    this.#count.textContent = `${position + 1} of ${found.length}`;
    this.reveal(found[position], true);
    this.#onFind(found[position].name);
  }

  #drawOverview() {
    const { frame, boxes } = this.arranged;
    const scale = Math.min(160 / frame.width, 300 / frame.height);
    const [width, height] = [Math.max(56, frame.width * scale), Math.max(40, frame.height * scale)];
    Object.assign(this.#overview.style, { width: `${width}px`, height: `${height}px` });
    this.#overview.setAttribute("viewBox", [frame.x - frame.width / 2, frame.y - frame.height / 2, frame.width, frame.height].join(" "));
    const dot = (box) => (box.dot = svg("rect", { class: `dot ${box.tone}`, x: box.x - box.width / 2, y: box.y - 28, width: box.width, height: 56 }));
    this.#overview.replaceChildren(...[...boxes.values()].map(dot), this.#window);
  }

  #drawWindow() {
    if (!this.arranged) return;
    const { x, y, k } = this.#transform;
    const seen = { x: -x / k, y: -y / k, width: this.#picture.clientWidth / k, height: this.#picture.clientHeight / k };
    for (const [name, value] of Object.entries(seen)) this.#window.setAttribute(name, value);
    const isSeen = (box) => box.x > seen.x && box.x < seen.x + seen.width && box.y > seen.y && box.y < seen.y + seen.height;
    this.#overview.classList.toggle("needless", [...this.arranged.boxes.values()].every(isSeen));
  }

  #jump(event) {
    this.#overview.setPointerCapture(event.pointerId);
    this.#centre(new DOMPoint(event.clientX, event.clientY).matrixTransform(this.#overview.getScreenCTM().inverse()), this.#transform.k);
  }
}
