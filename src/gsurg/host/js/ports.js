// Steps that only relabel or convert tensors.

import { named, numbers, tensor } from "./tensors.js";

export function rename(step, tensors) {
  const renamed = (name) => (Object.hasOwn(step.names, name) ? step.names[name] : name);
  return Object.fromEntries(Object.entries(tensors).map(([name, value]) => [renamed(name), value]));
}

export function cast(step, tensors) {
  const converted = Object.entries(step.types)
    .filter(([name]) => Object.hasOwn(tensors, name))
    .map(([name, type]) => [name, tensor(type, numbers(named(tensors, name)), [...tensors[name].dims])]);
  return { ...tensors, ...Object.fromEntries(converted) };
}
