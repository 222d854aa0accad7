// The forms beside the drawing. Each control names its attribute in `data-field`, as faults and edges do.

import * as edits from "./edits.js";
import { ATTRIBUTES, LAYOUT_KEYS, RULE_KEYS, TARGET_KEYS, isDefaultEntry, listOf, servicesUsed, stateOf, statesOf } from "./model.js";
import { tell } from "./server.js";
import { button, byId, format, html, isMap, own, parse, textOf } from "./tools.js";

const JSON_EXAMPLES = new Map([
  ["Input", '[{"sku": "$.[sku]"}]'],
  ["Output", '{"held": "$.#root"}'],
  ["Status", '{"#root == true": "SU", "#root == false": "FA"}'],
  ["Retry", '[{"MaxAttempts": 3, "IntervalSeconds": 1}]'],
  ["Loop", '{"Collection": "$.[items]", "Parallel": 4}'],
]);
const HINTS = new Map([["Timeout", "seconds"], ["Seconds", "or to sleep"], ["Signal", "to wait for"]]);
const MENUS = new Map([["OnTimeout", ["fail", "continue"]], ["IsForUpdate", ["true", "false"]]]);
const LITERAL = /^(true|false|-?(0|[1-9]\d*)(\.\d+)?)$/;
const NAME = "State name";
const STRING_OR_COLON = /"(?:[^"\\]|\\.)*"|:/g;

const literal = (text) => (LITERAL.test(text) ? parse(text) : text);

function field(label, name, control, style = "") {
  Object.assign(control, { ariaLabel: label }).dataset.field = name;
  return html("label", { class: `field ${style}` }, label, control);
}

const textBox = (value, set, placeholder) =>
  html("input", { value: textOf(value), placeholder, spellcheck: "false", oninput: ({ target }) => set(target.value, target) });

function menu(value, choices, set) {
  const chosen = textOf(value);
  const options = [...new Set([...choices, chosen])].map((name) => html("option", { value: name, selected: name === chosen && "" }, name || "–"));
  return html("select", { onchange: ({ target }) => set(target.value) }, options);
}

// Throws if the text is not JSON, or if reading it would lose a part.
function readJson(text) {
  const value = parse(text);
  const keyCount = (json) => json.match(STRING_OR_COLON)?.filter((token) => token === ":").length ?? 0;
  if (keyCount(text) !== keyCount(JSON.stringify(value))) throw new Error("a key appears twice in one map");
  return value;
}

class StateForm {
  constructor(editor) {
    this.editor = editor;
    this.state = stateOf(editor.definition, editor.selected);
    this.targets = ["", ...Object.keys(statesOf(editor.definition))];
  }

  change(change, options) {
    this.editor.edit((definition) => change(definition.States[this.editor.selected], definition), options);
  }

  unread(name) {
    return this.editor.draft.unread.find((one) => one.state === this.editor.selected && one.field === name);
  }

  setter(name, read = (text) => text) {
    return (text, typedInto) => this.change((state) => edits.setField(state, name, text === "" ? undefined : read(text)), { typedInto });
  }

  // Text that cannot be read stays in the draft as a fault, so it is neither lost nor passed over.
  jsonBox(key) {
    const { editor } = this;
    const text = this.unread(key)?.text ?? (own(this.state, key) == null ? "" : format(this.state[key]));
    const oninput = ({ target }) => {
      const unread = editor.draft.unread.filter((one) => one !== this.unread(key));
      let value;
      try {
        value = target.value.trim() ? readJson(target.value) : undefined;
      } catch (error) {
        return editor.update({ unread: [...unread, { state: editor.selected, field: key, text: target.value, message: `is not JSON: ${error.message}` }] }, target);
      }
      this.change((state) => edits.setField(state, key, value), { typedInto: target, unread });
    };
    const rows = Math.min(8, text.split("\n").length);
    return field(key, key, html("textarea", { class: "code", rows, spellcheck: "false", placeholder: JSON_EXAMPLES.get(key), oninput }, text), "whole");
  }

  // Each keystroke renames the state from the name that it had when the typing began, so the names on the way do no harm.
  nameBox() {
    const { editor } = this;
    let began;
    const oninput = ({ target }) => {
      if (editor.draft !== began?.latest) began = { from: editor.draft, name: editor.selected };
      const { from, name } = began;
      const typed = target.value.trim();
      const message = !typed ? "a state needs a name" : typed !== name && Object.hasOwn(from.definition.States, typed) && `another state is named ${typed}`;
      const select = message ? name : typed;
      const unread = from.unread.filter((one) => one.state !== name || one.field !== NAME).map((one) => (one.state === name ? { ...one, state: select } : one));
      if (message) unread.push({ state: name, field: NAME, text: target.value, message });
      if (editor.anchors.has(name)) editor.anchors.set(select, editor.anchors.get(name));
      editor.edit((definition) => select !== name && edits.renameState(definition, name, select), { from, select, unread, typedInto: target });
      began.latest = editor.draft;
      const label = target.parentElement;
      while (label.nextSibling) label.nextSibling.remove();
      label.after(...new StateForm(editor).fields().slice(1));
    };
    return field(NAME, NAME, html("input", { value: this.unread(NAME)?.text ?? editor.selected, spellcheck: "false", oninput }));
  }

  typeMenu() {
    const set = (type) => {
      if (!ATTRIBUTES.has(type)) return;
      const name = this.editor.selected;
      const unread = this.editor.draft.unread.filter((one) => one.state !== name || [NAME, ...ATTRIBUTES.get(type)].includes(one.field));
      let dropped = [];
      this.change((state) => (dropped = edits.changeType(state, type)), { unread });
      tell("edit", dropped.length && "plain", `A ${type} has no ${dropped.join(", ")}, so they were removed from ${name}. Undo brings them back.`);
    };
    return field("Type", "Type", menu(this.state.Type, ATTRIBUTES.keys(), set));
  }

  // Choices and Catch: rows of a condition and a target, in order.
  rules(key) {
    const all = listOf(this.state[key]);
    const reorder = (change) => this.change((state) => (state[key] = change(listOf(state[key]))));
    const rows = all.map((rule, position) => {
      const name = `${key}.${position}`;
      const names = (text) => text.split(/[\s,]+/).filter((part) => part);
      const example = isDefaultEntry(this.state, rule) ? "none: the default edge" : "[count] > 0";
      const condition =
        key === "Choices"
          ? field("Expression", `${name}.Expression`, textBox(rule.Expression, this.setter(`${name}.Expression`), example))
          : field("Exceptions", `${name}.Exceptions`, textBox(listOf(rule.Exceptions).map(textOf).join(", "), this.setter(`${name}.Exceptions`, names)));
      const moveUp = () => reorder((rules) => rules.toSpliced(position - 1, 2, rules[position], rules[position - 1]));
      const remove = () => this.change((state) => edits.removeEdge(state, name));
      const actions = html("div", { class: "buttons" }, position > 0 && button("Move up", moveUp, "small quiet"), button("Remove", remove, "small quiet"));
      const target = field("Leads to", `${name}.Next`, menu(rule.Next, this.targets, this.setter(`${name}.Next`)));
      return html("div", { class: "rule", "data-field": name }, condition, target, actions);
    });
    const add = button(key === "Choices" ? "Add a choice" : "Add a catch", () => reorder((rules) => [...rules, edits.newRule(key)]), "small", { "data-field": key });
    return html("fieldset", { name: key }, html("legend", {}, key), rows, add);
  }

  attribute(key) {
    const value = own(this.state, key);
    if (Object.values(RULE_KEYS).includes(key)) return listOf(value).every(isMap) && !this.unread(key) ? this.rules(key) : this.jsonBox(key);
    if (JSON_EXAMPLES.has(key)) return this.jsonBox(key);
    if (Object.values(TARGET_KEYS).includes(key)) return field(key, key, menu(value, this.targets, this.setter(key)));
    // IsForUpdate has three values: `false` says that the task is harmless, and no value says nothing.
    if (MENUS.has(key)) return field(key, key, menu(value, ["", ...MENUS.get(key)], this.setter(key, literal)));
    if (key === "IsAsync") {
      const onchange = ({ target }) => this.setter(key)(target.checked || "");
      const checked = /^(true|yes|on)$/i.test(textOf(value)) && "";
      return html("label", { class: "flag" }, html("input", { type: "checkbox", "data-field": key, checked, onchange }), key);
    }
    const read = key === "Timeout" || key === "Seconds" ? literal : undefined;
    return field(key, key, textBox(value, this.setter(key, read), HINTS.get(key)), key === "Comment" ? "whole" : "");
  }

  // Whatever else the state has is shown too, so that nothing is published unseen.
  fields() {
    const { editor, state } = this;
    const usual = [...(ATTRIBUTES.get(state.Type) ?? []), "Comment"];
    const unread = editor.draft.unread.filter((one) => one.state === editor.selected).map((one) => one.field);
    const others = [...new Set([...Object.keys(state), ...unread])].filter((key) => ![...usual, ...LAYOUT_KEYS, "Type", "Name", NAME].includes(key));
    const makeFirst = () => this.change((_, definition) => (definition.StartState = editor.selected));
    const remove = () => this.change((_, definition) => edits.removeState(definition, editor.selected));
    const isFirst = editor.definition.StartState === editor.selected;
    const actions = html("div", { class: "buttons whole" }, !isFirst && button("Start here", makeFirst, "small"), button("Delete state", remove, "small"));
    return [this.nameBox(), this.typeMenu(), ...usual.map((key) => this.attribute(key)), ...others.map((key) => this.jsonBox(key)), actions];
  }
}

export function stateForm(editor) {
  if (editor.selected !== null && stateOf(editor.definition, editor.selected)) return new StateForm(editor).fields();
  return [byId("help").content.cloneNode(true)];
}

export function machineForm(editor) {
  const { definition } = editor;
  const setter = (key) => (text, typedInto) => editor.edit((changed) => edits.setField(changed, key, text || undefined), { typedInto });
  const bind = (service) => (address, typedInto) => editor.update({ services: { ...editor.draft.services, [service]: address.trim() } }, typedInto);
  const address = (service) => textBox(own(editor.draft.services, service), bind(service), "http://stock:8000/stock");
  return [
    field("Machine name", "Name", textBox(definition.Name, setter("Name"), editor.openedName)),
    field("Comment", "Comment", textBox(definition.Comment, setter("Comment"))),
    field("StartState", "StartState", menu(definition.StartState, Object.keys(statesOf(definition)), setter("StartState"))),
    field("RecoverStrategy", "RecoverStrategy", menu(definition.RecoverStrategy, ["", "Compensate", "Forward"], setter("RecoverStrategy"))),
    ...servicesUsed(definition).map((service) => field(`Address of ${service}`, `services.${service}`, address(service))),
  ];
}
