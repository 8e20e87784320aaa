// Runs a streaming model from the original model's inputs to its outputs: host steps, first graph and step graph.

import { axesAfter, axesBefore, inPieces, takesPieces } from "./pieces.js";
import { Stepper, join, typed, zeros } from "./stepper.js";
import { named } from "./tensors.js";

/** How many steps of output `generate` starts with. Each later piece is twice as long, so it comes in good time. */
const FIRST_STEPS = 4;

const scan = (items, next, first) => items.reduce((all, item) => [...all, next(all.at(-1), item)], [first]);

/** One clip through a streaming model. The results of each `push` and of `flush`, joined, are its outputs. */
export class Live {
  #host; #plan; #run; #runStep; #axes; #outputAxes; #before; #after; #stepper;
  #collected = null; // the input so far, if some part of the model needs all of it
  #held = new Map();
  #early = {}; // the outputs that the first graph gave, until they go out with a piece
  #batch = 1;
  #hasBegun = false;
  #isFlushed = false;
  #turn = Promise.resolve();

  /** `host` is that entry of the meta file. `run(part, feeds)` runs the graph "first" or "step". */
  constructor(host, run, runStep) {
    const plan = host.stream, timed = new Map(Object.entries(plan.time_axes).filter(([, axis]) => axis !== null));
    [this.#host, this.#plan, this.#run, this.#runStep, this.#stepper] = [host, plan, run, runStep, new Stepper(plan)];
    const axes = scan(host.before.toReversed(), axesBefore, timed).reverse();
    [this.#axes, this.#outputAxes] = [axes[0], new Map(plan.outputs.map((port) => [port.name, port.axis]))];
    this.#before = inPieces(host.before, axes, runStep);
    this.#after = inPieces(host.after, scan(host.after, axesAfter, this.#outputAxes), runStep);
    const stepWaits = host.before.some((step, i) => axes[i].has(step.input) && !takesPieces(step));
    if (stepWaits || Object.keys(plan.first?.inputs ?? {}).some((name) => timed.has(name))) this.#collected = [];
  }

  /** Take any number of further frames, and resolve to the output that is now final, which may be empty. */
  async push(inputs) {
    const fresh = this.#accept(inputs);
    return this.#inTurn(async () => {
      // The graph's inputs do not exist yet, so the empty outputs take their batch size from the audio.
      for (const [name, { dims }] of Object.entries(this.#collected && this.#plan.batch ? fresh : {})) {
        if (this.#axes.get(name) && dims.length > 1) this.#batch = dims[0];
      }
      this.#measureBatch(fresh);
      if (this.#collected) this.#collected.push(fresh);
      else await this.#feed(this.#before.reduce((tensors, step) => step(tensors, false), fresh));
      return this.#drained(false);
    });
  }

  /** End the clip, and resolve to the rest of the output. */
  async flush() {
    this.#accept({});
    this.#isFlushed = true;
    return this.#inTurn(async () => {
      if (this.#collected?.length) await this.#feed(this.#host.before.reduce(this.#runStep, join(this.#collected, this.#axes)));
      else if (this.#hasBegun) await this.#feed(this.#before.reduce((tensors, step) => step(tensors, true), {}));
      this.#stepper.end();
      return this.#drained(true);
    });
  }

  /** Take all of the input at once, and yield the output as it is computed. */
  async *generate(inputs) {
    const [stepper, steps] = [this.#stepper, this.#plan.steps];
    await this.#feed(this.#host.before.reduce(this.#runStep, this.#accept(inputs)));
    this.#isFlushed = true;
    stepper.end();
    let [size, feeds] = [FIRST_STEPS, stepper.feeds(steps.lead + FIRST_STEPS)];
    if (!feeds) yield this.#finished([], true);
    while (feeds) {
      const raw = stepper.take(await this.#run("step", feeds));
      size = Math.min(2 * size, steps.most);
      feeds = stepper.feeds(size);
      const piece = this.#finished([raw], !feeds);
      if (!feeds || Object.values(piece).some((each) => each.data.length)) yield piece;
    }
  }

  /** Run after all earlier calls, since an audio callback may push again before the last push has resolved. */
  #inTurn(work) {
    return (this.#turn = this.#turn.then(work));
  }

  /** Check the inputs, and return a copy of those that are new. */
  #accept(inputs) {
    if (this.#isFlushed) throw new Error("this stream has been flushed; start a new one");
    const fresh = [];
    for (const name of Object.keys(inputs)) {
      const [{ type, data, dims }, held] = [named(inputs, name), this.#held.get(name)];
      if (held && (held.length !== data.length || held.some((each, i) => each !== data[i]))) {
        throw new Error(`"${name}" has no time axis and holds for the whole clip, so it cannot change`);
      }
      if (!held) fresh.push([name, { type, data: data.slice(), dims }]);
      if (!held && !this.#axes.has(name)) this.#held.set(name, data.slice());
    }
    return Object.fromEntries(fresh);
  }

  async #feed(tensors) {
    const { first, time_axes: known } = this.#plan;
    const unknown = Object.keys(tensors).find((name) => !Object.hasOwn(known, name));
    if (unknown !== undefined) throw new Error(`the model has no input "${unknown}"; it takes ${Object.keys(known)}`);
    this.#measureBatch(tensors);
    if (first && !this.#hasBegun) {
      const given = Object.entries(first.inputs).filter(([name]) => Object.hasOwn(tensors, name));
      const feeds = given.map(([name, type]) => [name, typed(named(tensors, name), type)]);
      tensors = { ...tensors, ...(await this.#run("first", Object.fromEntries(feeds))) };
      this.#early = Object.fromEntries(first.results.map((name) => [name, named(tensors, name)]));
    }
    this.#hasBegun = true;
    this.#stepper.add(tensors);
  }

  #measureBatch(tensors) {
    const place = this.#plan.batch;
    if (place && Object.hasOwn(tensors, place.input)) this.#batch = tensors[place.input].dims[place.axis];
  }

  async #drained(isLast) {
    const pieces = [];
    for (let feeds; (feeds = this.#stepper.feeds(this.#plan.steps.most)); ) {
      pieces.push(this.#stepper.take(await this.#run("step", feeds)));
    }
    return this.#finished(pieces, isLast);
  }

  #finished(pieces, isLast) {
    const sizes = { time: 0, batch: this.#batch };
    const empty = ({ name, type, shape }) => [name, zeros(type, shape.map((size) => sizes[size] ?? size))];
    const joined = join(pieces.length ? pieces : [Object.fromEntries(this.#plan.outputs.map(empty))], this.#outputAxes);
    const tensors = { ...this.#early, ...joined };
    this.#early = {};
    return this.#after.reduce((each, step) => step(each, isLast), tensors);
  }
}
