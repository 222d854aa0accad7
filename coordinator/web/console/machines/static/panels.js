// The panels beside the drawing, and the list of faults that leads into them.

import { machineForm, stateForm } from "./forms.js";
import { stateOf } from "./model.js";
import { Source } from "./source.js";
import { byId, html } from "./tools.js";

const FAULTS_LISTED = 200;

const isAddress = ({ state, field }) => state === null && field?.startsWith("services.");

// The control of this attribute, or of the nearest one that contains it.
function controlOf(panel, field) {
  const controls = [...byId(panel).querySelectorAll("[data-field]")].filter(({ dataset }) => `${field}.`.startsWith(`${dataset.field}.`));
  return controls.sort((a, b) => b.dataset.field.length - a.dataset.field.length)[0];
}

export class Panels {
  current = "state";
  #editor;
  #source;
  #reveal;

  constructor(editor, reveal) {
    [this.#editor, this.#reveal] = [editor, reveal];
    this.#source = new Source(byId("source"), (text, box) => editor.update({ text, definition: null }, box));
    for (const tab of document.querySelectorAll(".side nav a")) tab.addEventListener("click", (event) => (event.preventDefault(), this.open(tab.hash.slice(1))));
    for (const form of document.querySelectorAll(".side form")) form.addEventListener("submit", (event) => event.preventDefault());
  }

  open(id) {
    for (const tab of document.querySelectorAll(".side nav a")) {
      tab.ariaCurrent = tab.hash === `#${id}` ? "true" : null;
      byId(tab.hash.slice(1)).hidden = tab.hash !== `#${id}`;
    }
    this.current = byId("designer").dataset.panel = id;
    this.fill();
    if (id === "text") this.showSelection();
  }

  // Only the open panel is kept up to date.
  fill() {
    const make = { state: stateForm, machine: machineForm }[this.current];
    if (this.current === "text") this.#source.show(this.#editor.draft.text);
    if (make) {
      const focused = byId(this.current).contains(document.activeElement) && document.activeElement.dataset.field;
      byId(this.current).replaceChildren(...make(this.#editor));
      if (focused) controlOf(this.current, focused)?.focus();
    }
    this.markFields();
  }

  showSelection() {
    const { selected, selectedField } = this.#editor;
    if (this.current === "text") return selected !== null && this.#source.goTo({ state: selected, field: selectedField }, false);
    if (selected === null && this.current !== "state") return;
    document.activeElement.closest(".side") && document.activeElement.blur();
    this.open("state");
    const control = selectedField && controlOf("state", selectedField);
    control?.classList.add("chosen");
    byId("state").scrollTop = control ? control.offsetTop - byId("state").clientHeight / 3 : 0;
  }

  focus(field) {
    this.open("state");
    const control = controlOf("state", field);
    control?.focus();
    return control;
  }

  markFields() {
    const { faults, selected, isChecked } = this.#editor;
    if (this.current === "text") return isChecked && this.#source.mark(this.#editor.verdict.faults.filter((fault) => !isAddress(fault)));
    const faulty = faults.filter(({ state }) => state === (this.current === "state" ? selected : null)).map(({ field }) => controlOf(this.current, field));
    for (const control of byId(this.current).querySelectorAll("[data-field]")) control.ariaInvalid = faulty.includes(control) ? "true" : null;
  }

  listFaults() {
    const { faults, verdict, isChecked } = this.#editor;
    const item = (fault, tone) => {
      const place = isAddress(fault) ? `Service ${fault.field.replace("services.", "")}` : [fault.state, fault.field].filter((part) => part).join(" · ") || "Text";
      const onclick = () => this.#goTo(fault);
      return html("li", { class: tone }, html("button", { onclick }, tone === "warn" && "Warning: ", html("strong", {}, `${place} `), fault.message));
    };
    const items = [...faults, ...verdict.warnings].slice(0, FAULTS_LISTED).map((fault, n) => item(fault, n < faults.length ? "bad" : "warn"));
    const list = html("ul", {}, items.length ? items : html("li", { class: isChecked ? "good" : "plain" }, isChecked ? "No faults" : "Checking…"));
    const counted = ([count, noun]) => (count ? [`${count} ${noun}${count > 1 ? "s" : ""}`] : []);
    byId("tally").textContent = [[faults.length, "fault"], [verdict.warnings.length, "warning"]].flatMap(counted).join(", ");
    // A list that is replaced between a press and its release would lose the click.
    if (list.textContent !== byId("faults").textContent) byId("faults").replaceChildren(...list.children);
  }

  #goTo(fault) {
    const editor = this.#editor;
    const { state, field } = fault;
    const panel = state === null ? "machine" : "state";
    const isOnlyInForm = "text" in fault || isAddress(fault);
    if (editor.isRead && state !== null) editor.select(state), this.#reveal(state);
    if (editor.isRead && (this.current !== "text" || isOnlyInForm)) {
      this.open(panel);
      const control = controlOf(panel, field);
      if (control || (panel === "state" && stateOf(editor.definition, state))) return control?.focus();
    }
    this.open("text");
    this.#source.goTo(fault, true);
  }
}
