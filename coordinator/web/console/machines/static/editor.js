// The draft, its history, and the coordinator's verdict on it. The drawing, the forms and the text are views of it.

import { completeLayout } from "./edits.js";
import { addressesUsed, servicesUsed, stateOf, statesOf } from "./model.js";
import { request, tell } from "./server.js";
import { copyOf, format, isMap, isSame, own, textOf } from "./tools.js";

const TYPING_MILLISECONDS = 200;
const PAUSE_MILLISECONDS = 1500; // Typing after such a pause is a new step of Undo.
const RETRY_MILLISECONDS = 2000;
const STEPS_KEPT = 200;
// The line that Export adds to a JSON or a YAML text.
const ADDRESSES_LINE = /(?<=^[^{]*\{)\r?\n {2}"Services": \{.*\},?|(?<=\n)Services: \{.*\}\r?\n?/;

// A machine may have been published under another name than its own.
export const contentOf = ({ name, definition, services }) => ({ definition: { ...definition, Name: name }, services: addressesUsed(definition, services) });

export class Editor {
  // A draft is never changed in place. It has:
  //   text        the definition as it will be published
  //   definition  what the text says, or null until the coordinator has read it
  //   services    the address of each service
  //   unread      [{state, field, text, message}] for each field whose text cannot be put into the definition
  //   seen        for a machine's name, the version that this draft may replace
  draft;
  definition; // The last one that could be read.
  selected = null;
  selectedField = null; // Of the selected edge.
  anchors = new Map();
  verdict = { faults: [], warnings: [] };
  isChecked = false;
  past = [];
  future = [];
  #published;
  #url;
  #onChange;
  #typing = {};
  #timer;
  #waiting = [];

  // `onChange` is told "draft", "typing", "selection" or "verdict".
  constructor(opened, url, onChange) {
    const { definition } = contentOf(opened);
    this.#published = { text: format(definition), definition, services: opened.services, unread: [], seen: { [opened.name]: opened.version } };
    [this.draft, this.definition, this.openedName, this.#url, this.#onChange] = [this.#published, definition, opened.name, url, onChange];
  }

  get isRead() {
    return this.draft.definition !== null;
  }

  get name() {
    return textOf(this.definition.Name) || this.openedName;
  }

  get addresses() {
    return addressesUsed(this.definition, this.draft.services);
  }

  get isChanged() {
    const { text, definition, services } = this.#published;
    return this.draft.text !== text || this.draft.unread.length > 0 || !isSame(this.addresses, addressesUsed(definition, services));
  }

  get faults() {
    const { Name } = this.definition;
    const isText = !(typeof Name === "boolean" || Array.isArray(Name) || isMap(Name));
    const message = this.isRead && (!this.name ? "the machine needs a name" : !isText && "must be text");
    return [...this.draft.unread, ...this.verdict.faults, ...(message ? [{ state: null, field: "Name", message }] : [])];
  }

  select(name, field = null) {
    if (name !== null && !Object.hasOwn(statesOf(this.definition), name)) return;
    if (name === this.selected && field === this.selectedField) return;
    [this.selected, this.selectedField] = [name, field];
    this.#onChange("selection");
  }

  // `change` works in place on a copy of the definition. `from` is the draft to start from.
  edit(change, { select = this.selected, typedInto, from = this.draft, ...parts } = {}) {
    if (!this.isRead) return;
    const definition = copyOf(from.definition);
    change(definition);
    const isUntouched = isSame(definition, from.definition);
    if (!isUntouched) completeLayout(definition, this.anchors);
    this.update({ ...from, definition, text: isUntouched ? from.text : format(definition), ...parts }, typedInto, select);
  }

  // A run of keystrokes in one box is one step of Undo.
  update(parts, typedInto = null, select = this.selected) {
    const draft = { ...this.draft, ...parts };
    const goesOn = typedInto && typedInto === this.#typing.box && Date.now() - this.#typing.at < PAUSE_MILLISECONDS;
    if (!isSame(draft, this.draft)) {
      if (!goesOn) this.past = [...this.past.slice(1 - STEPS_KEPT), { draft: this.draft, selected: this.selected }];
      [this.future, this.#typing] = [[], { box: typedInto, at: Date.now() }];
    }
    this.#show(draft, select, typedInto);
  }

  revert() {
    this.update(this.#published);
  }

  undo() {
    this.#travel(this.past, this.future);
  }

  redo() {
    this.#travel(this.future, this.past);
  }

  // Resolves once the verdict is about the present draft.
  checked() {
    return this.isChecked ? Promise.resolve() : new Promise((resolve) => this.#waiting.push(resolve));
  }

  #travel(from, to) {
    if (!from.length) return;
    const { draft, selected } = from.pop();
    to.push({ draft: this.draft, selected: this.selected });
    this.#typing = {};
    this.#show(draft, selected, null);
  }

  #show(draft, selected, typedInto) {
    this.definition = draft.definition ?? this.definition;
    const exists = (name) => Object.hasOwn(statesOf(this.definition), name);
    this.draft = draft.definition ? { ...draft, unread: draft.unread.filter(({ state }) => exists(state)) } : draft;
    if (!typedInto) this.selectedField = null;
    this.selected = selected !== null && exists(selected) ? selected : null;
    this.#check(typedInto ? TYPING_MILLISECONDS : 0);
    this.#onChange(typedInto ? "typing" : "draft");
  }

  #check(delay) {
    this.isChecked = false;
    clearTimeout(this.#timer);
    const { draft } = this;
    this.#timer = setTimeout(async () => {
      const services = Object.fromEntries(Object.entries(draft.services).filter(([, address]) => address));
      const name = draft.definition && !textOf(draft.definition.Name) && this.openedName;
      const answer = await request(this.#url, { definition: draft.text, services, ...(name && { name }) }).catch((failure) => failure);
      if (draft !== this.draft) return; // A later check is on its way.
      tell("connection", answer.isPassing && "bad", ...(answer.parts ?? []));
      if (answer.isPassing) this.#check(RETRY_MILLISECONDS);
      else this.#accept(answer instanceof Error ? { faults: [{ state: null, field: null, message: answer.message }], warnings: [] } : answer);
    }, delay);
  }

  #accept({ definition, services, faults, warnings }) {
    if (definition && Object.keys(services).length) {
      // The addresses of an exported file move to the Machine panel, which is then their only place.
      const text = this.draft.text.replace(ADDRESSES_LINE, "");
      const read = text === this.draft.text ? { text: format(definition), definition } : { text, definition: null };
      tell("file", "plain", `The addresses of ${Object.keys(services).join(", ")} were taken from the text into the Machine panel.`);
      return this.#show({ ...this.draft, ...read, services: { ...this.draft.services, ...services } }, this.selected, null);
    }
    if (definition && !this.isRead) {
      this.#show({ ...this.draft, definition }, this.selected, null);
      if (!textOf(definition.Name)) return; // It is being checked again, under the name that it would be published with.
      clearTimeout(this.#timer);
    }
    [this.verdict, this.isChecked] = [{ faults: this.#withAddressesOnce(faults), warnings }, true];
    this.#onChange("verdict");
    for (const resolve of this.#waiting.splice(0)) resolve();
  }

  // A missing address is one fault, however many states call the service. An unused address is not published.
  #withAddressesOnce(faults) {
    const used = this.isRead ? servicesUsed(this.definition) : [];
    const missing = used.filter((name) => !own(this.draft.services, name));
    const isUnbound = ({ state, field }) => field === "ServiceName" && missing.includes(textOf(stateOf(this.definition, state)?.ServiceName));
    const isUnused = ({ state, field }) => state === null && field?.startsWith("services.") && !used.some((name) => field === `services.${name}`);
    const once = faults.some(isUnbound) ? missing.map((name) => ({ state: null, field: `services.${name}`, message: "needs an address" })) : [];
    return [...faults.filter((fault) => !isUnbound(fault) && !isUnused(fault)), ...once];
  }
}
