// The `istft` step: activations, inverse FFT, overlap-add, envelope, trim, and a formula on the waveform.

import { fftOfSize } from "./fft.js";
import { evaluate, needsWholeClip } from "./formula.js";
import { named, numbers, product, tensor, transposed } from "./tensors.js";

export function istft(step, tensors) {
  const length = step.length === null ? undefined : numbers(named(tensors, step.length))[0];
  const wave = new IstftStream(step, length).flush(named(tensors, step.input));
  const entries = Object.entries(tensors).filter(([name]) => name !== step.length);
  return Object.fromEntries(entries.map((entry) => (entry[0] === step.input ? [step.output, wave] : entry)));
}

export function openStream(steps, spec, length) {
  const heads = steps.filter((step) => step.step === "istft" && (spec === undefined || step.input === spec));
  if (heads.length !== 1) throw new Error("name the output to stream, as in stream({ spec: 'spec' })");
  if (needsWholeClip(heads[0].then)) throw new Error("a waveform scaled by its own peak or mean cannot be streamed");
  if (steps.some((step) => step.step === "fir" && step.input === heads[0].output)) {
    throw new Error("a waveform that is filtered after its iSTFT cannot be streamed");
  }
  if (heads[0].length !== null && length === undefined) throw new Error("give the waveform's length: stream({ length })");
  return new IstftStream(heads[0], length === undefined ? length : Number(length));
}

/** An iSTFT on chunks of frames. The results of each `push` and of `flush`, joined, are the whole waveform. */
export class IstftStream {
  #step; #length; #type;
  #sums = null; // overlap-add from the sample #start on: a row for each clip, and a last row for the envelope
  #start = 0;
  #frames = 0;
  #emitted = 0;
  #isFlushed = false;

  constructor(step, length) {
    [this.#step, this.#length] = [step, length];
  }

  /** Take any number of frames, laid out as the graph's output, and return the samples that are now final. */
  push(spec) {
    this.#add(spec);
    const { hop_length: hop, trim, envelope } = this.#step;
    const final = this.#frames * hop - trim[0] - Math.max(trim[1], 0) - envelope.tail.length;
    return this.#emit(Math.min(final, this.#length ?? final), Infinity);
  }

  /** Return the rest of the waveform, after adding any last frames. */
  flush(spec) {
    if (spec) this.#add(spec);
    if (!this.#sums || this.#isFlushed) throw new Error("there is nothing to flush: push frames first");
    this.#isFlushed = true;
    const { n_fft: n, hop_length: hop, trim } = this.#step;
    const total = (this.#frames - 1) * hop + n - trim[0] - trim[1];
    return this.#emit(this.#length ?? total, total);
  }

  #add(chunk) {
    if (this.#isFlushed) throw new Error("this stream has been flushed; start a new one");
    const { n_fft: n, hop_length: hop, window, gain, envelope, input } = this.#step;
    const spec = named({ [input]: chunk }, input);
    this.#type = spec.type === "float64" ? "float64" : "float32";
    const { clips, frames, fill } = spectrum(this.#step, spec, this.#type);
    if (this.#sums && this.#sums.length !== clips + 1) throw new Error("each chunk must hold the same clips");
    const first = this.#frames * hop - this.#start;
    this.#sums = Array.from({ length: clips + 1 }, (_, row) => {
      const longer = new Float64Array(first + (frames - 1) * hop + n);
      longer.set(this.#sums?.[row] ?? []);
      return longer;
    });
    const [re, im, fft] = [new Float64Array(n), new Float64Array(n), fftOfSize(n)];
    const shares = window.map((w) => (envelope.kind === "window" ? w : w * w));
    for (let frame = 0, at = first; frame < frames; frame++, at += hop) {
      for (let clip = 0; clip < clips; clip++) {
        fill(clip * frames + frame, re.fill(0), im.fill(0));
        fft(im, re);
        for (let k = 0, sums = this.#sums[clip]; k < n; k++) sums[at + k] += (re[k] * window[k] * gain) / n;
      }
      for (let k = 0, sums = this.#sums[clips]; k < n; k++) sums[at + k] += shares[k];
    }
    this.#frames += frames;
  }

  /** Return the samples up to `end`. `total` is the waveform's length before it is cut or padded to `#length`. */
  #emit(end, total) {
    const { hop_length: hop, trim, envelope, then, result } = this.#step;
    const [clips, count, totals] = [this.#sums.length - 1, Math.max(end - this.#emitted, 0), this.#sums.at(-1)];
    const wave = new (this.#type === "float64" ? Float64Array : Float32Array)(clips * count);
    for (let i = 0; i < count; i++) {
      const place = this.#emitted + i, at = place + trim[0] - this.#start;
      if (at < 0 || at >= totals.length || place >= total) continue;
      const divisor = envelope.kind === "none" || (envelope.guarded && totals[at] === 0) ? 1 : totals[at];
      const fromTail = place - total + envelope.tail.length;
      const edge = (envelope.head[place] ?? 1) * (fromTail < 0 ? 1 : envelope.tail[fromTail]);
      for (let clip = 0; clip < clips; clip++) wave[clip * count + i] = (this.#sums[clip][at] / divisor) * edge;
    }
    this.#emitted += count;
    const spent = Math.max(Math.min(this.#emitted + trim[0], this.#frames * hop) - this.#start, 0);
    this.#sums = this.#sums.map((row) => row.subarray(spent));
    this.#start += spent;
    return shaped(evaluate(then, { wave }, clips, this.#type), clips, count, result);
  }
}

/** Apply the activations. `fill(row, re, im)` writes a spectrum whose inverse FFT has that frame as its real part. */
function spectrum({ layout, activations, n_fft: n, bin_gains: gains, input }, spec, type) {
  const groups = ["batch", "frames", "channels"].map((role) =>
    [...layout.axes.keys()].filter((axis) => layout.axes[axis] === role));
  const [clips, frames, channels] = groups.map((axes) => product(axes.map((axis) => spec.dims[axis])));
  if (spec.dims.length !== layout.axes.length || channels !== layout.channels) {
    throw new Error(`"${input}" should be [${layout.axes}] with ${layout.channels} channels, but is [${spec.dims}]`);
  }
  const [rows, { bins }] = [transposed(numbers(spec), spec.dims, groups.flat()), layout];
  const parts = Object.fromEntries(Object.entries(layout.parts).map(([name, { start, step }]) => {
    const part = new Float64Array(clips * frames * bins);
    for (let i = 0; i < part.length; i++) part[i] = rows[Math.floor(i / bins) * channels + start + step * (i % bins)];
    return [name, part];
  }));
  const isPolar = "magnitude" in activations;
  const [a, b] = (isPolar ? ["magnitude", "phase"] : ["real", "imag"]).map((name) =>
    evaluate(activations[name], parts, clips, type));
  // In a one-sided spectrum, each bin but the first and Nyquist's also stands for its mirror image.
  const weights = Float64Array.from({ length: bins }, (_, k) =>
    (gains?.[k] ?? 1) * (bins <= (n >> 1) + 1 && k > 0 && 2 * k < n ? 2 : 1));

  function fill(row, re, im) {
    for (let k = 0, i = row * bins; k < Math.min(bins, n); k++, i++) {
      re[k] = weights[k] * (isPolar ? a[i] * Math.cos(b[i]) : a[i]);
      im[k] = weights[k] * (isPolar ? a[i] * Math.sin(b[i]) : b[i]);
    }
  }

  return { clips, frames, fill };
}

export function shaped(wave, clips, samples, { shape, type }) {
  const others = shape.filter((size) => size !== "samples");
  const fixed = product(others.filter((size) => size !== "batch"));
  const dims = [...others.map((size) => (size === "batch" ? clips / fixed : size)), samples];
  const order = [...others.keys()];
  order.splice(shape.indexOf("samples"), 0, others.length);
  return tensor(type, transposed(wave, dims, order), order.map((axis) => dims[axis]));
}
