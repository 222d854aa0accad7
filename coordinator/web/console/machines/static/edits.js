// Changes to a definition that touch more than one attribute. Each works in place.

import { BOX_HEIGHT, boundsOf, isFromSeata, place } from "./layout.js";
import { ATTRIBUTES, LAYOUT_KEYS, RULE_KEYS, TARGET_KEYS, isDefaultEntry, listOf, stateOf, statesOf } from "./model.js";
import { seataSize, updateSeataKeys } from "./seata.js";
import { isMap, textOf } from "./tools.js";

const STEMS = { ServiceTask: "Task", SubStateMachine: "SubMachine", CompensationTrigger: "Compensate" };
const KEPT_BY_EVERY_TYPE = ["Type", "Name", "Comment", "Extensions", ...LAYOUT_KEYS];
const SEATA_ROW_STRETCH = 1.4; // Its boxes are taller than ours.

export const newRule = (key) => (key === "Choices" ? { Expression: "" } : { Exceptions: ["java.lang.Throwable"] });

// `field` is a key, or a rule's key such as Catch.0.Next. Undefined removes it.
export function setField(holder, field, value) {
  const [, rules, position, key] = field.match(/^(Choices|Catch)\.(\d+)\.(\w+)$/) ?? [];
  if (rules) return setField(listOf(holder[rules])[position], key, value);
  if (field === "Default" && holder.Choices) holder.Choices = listOf(holder.Choices).filter((rule) => !isDefaultEntry(holder, rule));
  if (value === undefined) delete holder[field];
  else holder[field] = value;
}

export function freeName(definition, type) {
  const stem = STEMS[type] ?? type;
  let name = stem;
  for (let number = 2; Object.hasOwn(statesOf(definition), name); number++) name = `${stem}${number}`;
  return name;
}

// With an edge, the new state goes into that edge.
export function addState(definition, name, type, edge) {
  const states = (definition.States = statesOf(definition));
  const service = type === "ServiceTask" && Object.values(states).findLast((state) => state?.ServiceName)?.ServiceName;
  const state = (states[name] = service ? { Type: type, ServiceName: service } : { Type: type });
  definition.StartState ||= name;
  if (!edge || edge.kind === "compensate") return;
  setField(states[edge.source], edge.rule ? `${edge.field}.Next` : edge.field, name);
  const onward = ["Next", "Default"].find((key) => ATTRIBUTES.get(type).includes(key));
  if (onward) state[onward] = edge.target;
}

// Returns the names of the attributes that the new type does not have, which are removed.
export function changeType(state, type) {
  const dropped = Object.keys(state).filter((key) => !KEPT_BY_EVERY_TYPE.includes(key) && !ATTRIBUTES.get(type).includes(key));
  for (const key of dropped) delete state[key];
  state.Type = type;
  return dropped;
}

// With no new name, whatever led to the state is removed.
function retarget(definition, name, renamed) {
  const move = (holder, key) => {
    if (!isMap(holder) || textOf(holder[key]) !== name) return;
    if (renamed) holder[key] = renamed;
    else delete holder[key];
  };
  move(definition, "StartState");
  for (const state of Object.values(definition.States).filter(isMap)) {
    for (const key of Object.values(TARGET_KEYS)) move(state, key);
    for (const key of Object.values(RULE_KEYS).filter((key) => state[key])) {
      state[key] = listOf(state[key]).filter((rule) => renamed || textOf(rule?.Next) !== name);
      for (const rule of state[key]) move(rule, "Next");
    }
  }
}

export function renameState(definition, name, renamed) {
  if (stateOf(definition, name)?.Name === name) definition.States[name].Name = renamed;
  definition.States = Object.fromEntries(Object.entries(definition.States).map(([key, state]) => [key === name ? renamed : key, state]));
  retarget(definition, name, renamed);
}

export function removeState(definition, name) {
  delete definition.States[name];
  retarget(definition, name, null);
}

export function removeEdge(state, field) {
  const [key, position] = field.split(".");
  const rest = position === undefined ? [] : listOf(state[key]).toSpliced(position, 1);
  setField(state, key, rest.length ? rest : undefined);
}

export function connect(state, kind, target) {
  const key = RULE_KEYS[kind];
  if (key) state[key] = [...listOf(state[key]), { ...newRule(key), Next: target }];
  else setField(state, TARGET_KEYS[kind], target);
}

function setCentre(holder, { x, y }, { width, height }) {
  const [before, caught] = [boundsOf(holder), boundsOf(holder.catch)];
  const bounds = { x: Math.round(x - width / 2), y: Math.round(y - height / 2), width, height };
  holder.style = { ...(isMap(holder.style) && holder.style), bounds };
  if (before && caught) holder.catch.style.bounds = { ...caught, x: caught.x + bounds.x - before.x, y: caught.y + bounds.y - before.y };
}

function pin(box, { x, y }, stretch) {
  setCentre(box.state, { x: x / stretch, y }, stretch === 1 ? { width: box.width, height: BOX_HEIGHT } : (box.saved ?? seataSize(box.type)));
}

// Moving one state fixes all of them where they are, until the layout is cleared.
export function moveState(definition, anchors, name, to) {
  const { boxes, stretch } = place(definition, anchors);
  for (const box of boxes.values()) if (box.name === name || !box.saved) pin(box, box.name === name ? to : box, stretch);
}

// A file from Seata's designer keeps its start node, so `completeLayout` will write the automatic layout into it.
export function clearLayout(definition) {
  const kept = isFromSeata(definition) ? [] : [definition];
  for (const holder of [...kept, ...Object.values(statesOf(definition)).filter(isMap)]) for (const key of LAYOUT_KEYS) delete holder[key];
}

// Brings the layout keys in line with the states, if the definition has any.
export function completeLayout(definition, anchors) {
  const isSeata = isFromSeata(definition);
  if (!isSeata && !Object.values(statesOf(definition)).some(boundsOf)) return;
  const { boxes, start, isByHand, stretch } = place(definition, anchors);
  const inFile = ({ x, y }) => (isByHand ? { x, y } : { x: x + 200, y: y * SEATA_ROW_STRETCH + 200 });
  for (const box of boxes.values()) if (!box.saved) pin(box, inFile(box), stretch);
  if (!isByHand && start) pin({ state: definition, saved: boundsOf(definition) }, inFile(start), stretch);
  if (isSeata && boxes.size) updateSeataKeys(definition);
}
