// Steps that only relabel, convert or drop tensors.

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

/** Drop an input that the graph has as a constant. It may be left out, but not have another value. */
export function pin(step, tensors) {
  const plain = (x) => (typeof x === "string" ? x : Math.fround(x));
  const value = step.value.map(plain);
  const given = Object.hasOwn(tensors, step.input) ? Array.from(numbers(named(tensors, step.input)), plain) : value;
  if (!given.every((each, i) => (given.length === value.length ? each === value[i] : value.includes(each)))) {
    throw new Error(`this model was made for another value of "${step.input}": ${step.value.slice(0, 4)}`);
  }
  return Object.fromEntries(Object.entries(tensors).filter(([name]) => name !== step.input));
}
