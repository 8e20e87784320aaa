// Tracks what the step graph of a streaming model needs: its state, and the frames that go in and come out.

import { named, numbers, product, tensor } from "./tensors.js";

const UNKNOWN_LENGTH = -1;

export const zeros = (type, dims) => tensor(type, new Float64Array(product(dims)), dims);
export const typed = (x, type) => (x.type === type ? x : tensor(type, numbers(x), x.dims));

/** Copy an axis from `start` to `end`. What lies beyond its length is zero. */
export function span({ type, data, dims }, axis, start, end) {
  const [inner, length, count] = [product(dims.slice(axis).slice(1)), dims.at(axis), Math.max(end - start, 0)];
  const rows = product(dims.slice(0, axis)), result = new data.constructor(rows * count * inner);
  for (let row = 0; row < rows && start < Math.min(end, length); row++) {
    const from = row * length * inner;
    result.set(data.subarray(from + start * inner, from + Math.min(end, length) * inner), row * count * inner);
  }
  return { type, data: result, dims: dims.with(axis, count) };
}

export const between = (x, axis, start, end = Infinity) => span(x, axis, start, Math.min(end, x.dims.at(axis)));

export function concatenated(parts, axis) {
  const { type, data, dims } = parts[0];
  if (parts.some((part) => String(part.dims.with(axis, 0)) !== String(dims.with(axis, 0)))) {
    throw new Error(`pieces may differ only in length, but are ${parts.map((part) => `[${part.dims}]`).join(" and ")}`);
  }
  const [rows, length] = [product(dims.slice(0, axis)), parts.reduce((sum, part) => sum + part.dims.at(axis), 0)];
  const result = new data.constructor(product(dims.with(axis, length)));
  for (let row = 0, at = 0; row < rows; row++) {
    for (const part of parts) {
      const size = part.data.length / rows;
      result.set(part.data.subarray(row * size, (row + 1) * size), at);
      at += size;
    }
  }
  return { type, data: result, dims: dims.with(axis, length) };
}

/** Join each tensor that has a time axis in the map `axes` along it, and take the last of any other. */
export function join(pieces, axes) {
  const last = Object.entries(Object.fromEntries(pieces.flatMap(Object.entries)));
  const parts = (name) => pieces.filter((piece) => Object.hasOwn(piece, name)).map((piece) => piece[name]);
  return Object.fromEntries(last.map(([name, x]) => [name, axes.has(name) ? concatenated(parts(name), axes.get(name)) : x]));
}

/** Says what to feed the step graph next, and cuts its outputs to size. The caller runs the graph. */
export class Stepper {
  #plan; #received; #state;
  #waiting = []; // for each streamed input: its frames, from the one at #offsets on
  #offsets;
  #held = new Map();
  #done = 0;
  #count = 0;
  #total = null;

  constructor(plan) {
    this.#plan = plan;
    [this.#received, this.#offsets] = [plan.inputs.map(() => 0), plan.inputs.map(() => 0)];
    this.#state = plan.state.map((port) => [port.input, zeros(port.type, port.shape)]);
  }

  /** Take further frames of the streamed inputs, and any input that holds for the whole clip. */
  add(tensors) {
    const given = (port) => Object.hasOwn(tensors, port.source) && typed(named(tensors, port.source), port.type);
    for (const port of this.#plan.held) if (given(port)) this.#held.set(port.name, given(port));
    this.#plan.inputs.forEach((port, i) => {
      const frames = given(port);
      if (!frames) return;
      const old = this.#waiting[i] ? [between(this.#waiting[i], port.axis, this.#offsets[i])] : [];
      [this.#waiting[i], this.#offsets[i]] = [concatenated([...old, frames], port.axis), 0];
      this.#received[i] += frames.dims[port.axis];
    });
  }

  /** Say that all the input has been added. */
  end() {
    const { inputs, steps } = this.#plan;
    const short = inputs.findIndex((port, i) => this.#received[i] < port.shortest);
    if (!this.#received.some(Boolean) && (short >= 0 || !this.#waiting.length)) {
      this.#total = 0;
    } else if (short >= 0) {
      const { source, shortest } = inputs[short];
      throw new Error(`"${source}" is ${this.#received[short]} long, and the model needs at least ${shortest}`);
    } else {
      const whole = Math.max(...inputs.map((port, i) => Math.ceil(this.#received[i] / port.stride)));
      this.#total = Math.max(whole + steps.tail, steps.first);
    }
  }

  /** Return the feeds for up to `most` steps, or null if the graph has to wait or has finished. */
  feeds(most) {
    const { inputs, steps, lengths } = this.#plan;
    const total = this.#total ?? Math.min(...inputs.map((port, i) => Math.floor(this.#received[i] / port.stride)));
    const least = this.#done ? 1 : steps.first;
    if (total - this.#done < least) return null;
    this.#count = steps.is_fixed ? 1 : Math.max(Math.min(total - this.#done, most), least);
    const frames = inputs.map((port, i) => {
      if (!this.#waiting[i]) throw new Error(`the input "${port.source}" is missing`);
      const start = this.#offsets[i];
      this.#offsets[i] += this.#count * port.stride;
      return [port.name, span(this.#waiting[i], port.axis, start, this.#offsets[i])];
    });
    const known = tensor("int64", this.#received.map((n) => (this.#total === null ? UNKNOWN_LENGTH : n)), [inputs.length]);
    return Object.fromEntries([...this.#held, ...this.#state, ...frames, [lengths.input, known]]);
  }

  /** Take the graph's outputs for the last feeds, and return the part of them that is real. */
  take(outputs) {
    const [plan, start] = [this.#plan, this.#done];
    this.#state = plan.state.map((port) => [port.input, typed(named(outputs, port.output), port.type)]);
    this.#done += this.#count;
    const lengths = numbers(named(outputs, plan.lengths.output));
    const piece = plan.outputs.map(({ name, axis, stride, delay, skipped }, i) => {
      if (lengths[i] < 0) throw new Error(`the lengths of the inputs do not fit one another: ${this.#received}`);
      const first = Math.max(start - skipped, 0) * stride - delay;
      return [name, between(named(outputs, name), axis, Math.max(-first, 0), lengths[i] - first)];
    });
    const whole = this.#done === this.#total ? plan.whole.map((name) => [name, named(outputs, name)]) : [];
    return Object.fromEntries([...piece, ...whole]);
  }
}
