// Changes to a definition that touch more than one attribute. Each works in place.

import { BOX_HEIGHT } from "./layout.js";
import { isMap, listOf } from "./tools.js";

const STEMS = { ServiceTask: "Task", SubStateMachine: "SubMachine", CompensationTrigger: "Compensate" };

export const statesOf = (definition) => (isMap(definition.States) ? definition.States : {});

function setBounds(state, { x, y, width, height }) {
  const bounds = { x: Math.round(x - width / 2), y: Math.round(y - height / 2), width, height };
  state.style = { ...state.style, bounds };
}

export function addState(definition, type, arranged) {
  const states = (definition.States = statesOf(definition));
  const stem = STEMS[type] ?? type;
  let name = stem;
  for (let number = 2; Object.hasOwn(states, name); number++) name = `${stem}${number}`;
  const service = type === "ServiceTask" && Object.values(states).findLast((state) => state?.ServiceName)?.ServiceName;
  states[name] = service ? { Type: type, ServiceName: service } : { Type: type };
  definition.StartState ||= name;
  const { x, y, width, height } = arranged.frame;
  if (arranged.isByHand) {
    moveState(definition, arranged, null);
    setBounds(states[name], { x: x + width / 2, y: y + height + 20, width: 110, height: BOX_HEIGHT });
  }
  return name;
}

// With no new name, whatever led to the state is removed.
function retarget(definition, name, renamed) {
  const move = (holder, key) => {
    if (!isMap(holder) || String(holder[key]) !== name) return;
    if (renamed) holder[key] = renamed;
    else delete holder[key];
  };
  move(definition, "StartState");
  for (const state of Object.values(definition.States).filter(isMap)) {
    for (const key of ["Next", "Default", "CompensateState"]) move(state, key);
    for (const key of ["Choices", "Catch"].filter((key) => state[key])) {
      state[key] = listOf(state[key]).filter((rule) => renamed || String(rule?.Next) !== name);
      for (const rule of state[key]) move(rule, "Next");
    }
  }
}

export function renameState(definition, name, renamed) {
  definition.States = Object.fromEntries(Object.entries(definition.States).map(([key, state]) => [key === name ? renamed : key, state]));
  retarget(definition, name, renamed);
}

export function removeState(definition, name) {
  delete definition.States[name];
  retarget(definition, name, null);
}

export function connect(definition, source, kind, target) {
  const state = definition.States[source];
  if (kind === "choice") state.Choices = [...listOf(state.Choices), { Expression: "", Next: target }];
  else if (kind === "catch") state.Catch = [...listOf(state.Catch), { Exceptions: ["java.lang.Throwable"], Next: target }];
  else state[{ next: "Next", default: "Default", compensate: "CompensateState" }[kind]] = target;
}

// Moving one state fixes all of them where they are, until the layout is cleared.
export function moveState(definition, arranged, name, to) {
  for (const box of arranged.boxes.values()) {
    if (isMap(definition.States[box.name])) setBounds(definition.States[box.name], box.name === name ? { ...box, ...to } : box);
  }
}

export function clearLayout(definition) {
  for (const holder of [definition, ...Object.values(statesOf(definition)).filter(isMap)]) {
    for (const key of ["style", "edge", "catch"]) delete holder[key];
  }
}
