// Reads a definition, which may have any number of faults.

import { isMap, own, textOf } from "./tools.js";

const TASK = ["Next", "CompensateState", "Input", "Output", "Catch"];
export const ATTRIBUTES = new Map([
  ["ServiceTask", ["ServiceName", "ServiceMethod", ...TASK, "Status", "Retry", "Loop", "Timeout", "IsForUpdate", "IsAsync"]],
  ["SubStateMachine", ["StateMachineName", ...TASK, "Loop"]],
  ["Wait", ["Signal", "Seconds", "Timeout", "OnTimeout", "Next", "Output", "Catch"]],
  ["Choice", ["Choices", "Default"]],
  ["CompensationTrigger", ["Next"]],
  ["CompensateSubMachine", ["Input"]],
  ["Succeed", []],
  ["Fail", ["ErrorCode", "Message"]],
]);
export const LAYOUT_KEYS = ["style", "edge", "catch"];
export const TARGET_KEYS = { next: "Next", default: "Default", compensate: "CompensateState" };
export const RULE_KEYS = { choice: "Choices", catch: "Catch" };

export const statesOf = (definition) => (isMap(definition.States) ? definition.States : {});
export const stateOf = (definition, name) => (isMap(own(definition.States, name)) ? definition.States[name] : null);

// One item may be written without brackets, and Java writes a list as ["java.util.ArrayList", [...]].
export function listOf(value) {
  if (!Array.isArray(value)) return value ? [value] : [];
  return value.length === 2 && Array.isArray(value[1]) && /^java\.util\./.test(value[0]) ? value[1] : value;
}

export const servicesUsed = (definition) => [...new Set(Object.values(statesOf(definition)).map((state) => textOf(state?.ServiceName)))].filter((name) => name);
export const addressesUsed = (definition, services) =>
  Object.fromEntries(servicesUsed(definition).flatMap((name) => (own(services, name) ? [[name, services[name]]] : [])));

// Seata's designer lists the default edge among the choices too, with no expression.
export const isDefaultEntry = (state, rule) => Boolean(state.Default) && rule?.Next === state.Default && !textOf(rule.Expression).trim();

// `field` tells a state's edges apart: Next, Default, CompensateState, Choices.0, Catch.1.
function edgesFrom(source, state) {
  const edge = (kind, field, target, label, rule) => ({ source, kind, field, target: textOf(target), label, rule });
  const exceptions = (rule) => listOf(rule?.Exceptions).map((name) => textOf(name).split(".").at(-1)).join(", ") || "?";
  const choices = listOf(state.Choices).map((rule, n) => edge("choice", `Choices.${n}`, rule?.Next, textOf(rule?.Expression) || "?", rule));
  return [
    edge("next", "Next", state.Next, ""),
    ...choices.filter(({ rule }) => !isDefaultEntry(state, rule)),
    edge("default", "Default", state.Default, "default"),
    ...listOf(state.Catch).map((rule, n) => edge("catch", `Catch.${n}`, rule?.Next, exceptions(rule), rule)),
    edge("compensate", "CompensateState", state.CompensateState, "compensate"),
  ];
}

export function edgesOf(definition) {
  const states = statesOf(definition);
  const edges = Object.entries(states).flatMap(([name, state]) => (isMap(state) ? edgesFrom(name, state) : []));
  return edges.filter((edge) => edge.target && Object.hasOwn(states, edge.target));
}

export function detailOf(state) {
  const called = [state.ServiceName, state.ServiceMethod].map(textOf).filter((part) => part).join(".");
  const waits = state.Signal ? `signal ${textOf(state.Signal)}` : state.Seconds != null && `sleep ${textOf(state.Seconds)} s`;
  return textOf(called || waits || state.StateMachineName || state.ErrorCode || state.Type) + (state.Loop?.Collection ? " ↻" : "");
}
