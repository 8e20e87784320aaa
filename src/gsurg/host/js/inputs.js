// Steps that fit or normalise an input.

import { named, numbers, offsets, product, tensor } from "./tensors.js";

export function fit(step, tensors) {
  const x = named(tensors, step.input);
  return { ...tensors, [step.input]: padOrCut(x, step.axis, step.length) };
}

export function padOrCut({ type, data, dims }, axis, length) {
  const [outer, inner] = [product(dims.slice(0, axis)), product(dims.slice(axis + 1))];
  const [from, to] = [dims[axis] * inner, length * inner];
  const source = ArrayBuffer.isView(data) ? data : tensor(type, data, dims).data;
  const fitted = new source.constructor(outer * to);
  for (let i = 0; i < outer; i++) fitted.set(source.subarray(i * from, i * from + Math.min(from, to)), i * to);
  return { type, data: fitted, dims: dims.map((size, each) => (each === axis ? length : size)) };
}

export function normalize(step, tensors) {
  const x = named(tensors, step.input);
  const axes = step.axes.map((axis) => (axis + x.dims.length) % x.dims.length);
  const places = offsets(x.dims, [...[...x.dims.keys()].filter((axis) => !axes.includes(axis)), ...axes]);
  const [values, count] = [Float64Array.from(numbers(x)), product(axes.map((axis) => x.dims[axis]))];
  for (let start = 0; start < places.length; start += count) {
    const group = places.subarray(start, start + count);
    const mean = step.center ? group.reduce((sum, at) => sum + values[at], 0) / count : 0;
    const variance = group.reduce((sum, at) => sum + (values[at] - mean) ** 2, 0) / (count - step.ddof);
    const scale = step.epsilon_under_root ? Math.sqrt(variance + step.epsilon) : Math.sqrt(variance) + step.epsilon;
    for (const at of group) values[at] = (values[at] - mean) / scale;
  }
  return { ...tensors, [step.input]: tensor(x.type, values, x.dims) };
}
