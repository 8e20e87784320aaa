// Steps that only relabel, convert or drop tensors.

import { named, numbers, product, tensor } from "./tensors.js";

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
  if (Object.hasOwn(tensors, step.input)) {
    const x = named(tensors, step.input), given = Array.from(numbers(x), plain);
    const expected = given.length === value.length ? value : broadcastTo(value, step.shape, x.dims);
    if (!expected || given.some((each, i) => each !== expected[i])) {
      throw new Error(`this model was made for another value of "${step.input}": ${step.value.slice(0, 4)}`);
    }
  }
  return Object.fromEntries(Object.entries(tensors).filter(([name]) => name !== step.input));
}

/** Repeat flat values of one shape along its axes of size 1, as for a batch. Return null if the shapes do not fit. */
function broadcastTo(values, shape, dims) {
  const lead = dims.length - shape.length;
  if (lead < 0 || shape.some((size, axis) => size !== 1 && size !== dims[lead + axis])) return null;
  const strides = shape.map((_, axis) => product(dims.slice(lead + axis + 1)));
  const source = (i) => shape.reduce((at, size, axis) => at * size + (Math.floor(i / strides[axis]) % size), 0);
  return Array.from({ length: product(dims) }, (_, i) => values[source(i)]);
}
