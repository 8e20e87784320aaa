// The host steps on a signal that arrives in pieces. Time axes are a Map by name.

import { needsWholeClip } from "./formula.js";
import { IstftStream } from "./istft.js";
import { between, concatenated, span } from "./stepper.js";
import { PADDING, named, numbers } from "./tensors.js";

/** Tell whether a step can give its first result before its input has ended. */
export function takesPieces(step) {
  if (["fit", "normalize"].includes(step.step) || needsWholeClip(step.then) || step.lengths) return false;
  if (step.step === "normalize_bands") return !(step.center || step.deviation);
  return ["stft", "fbank"].includes(step.step) ? step.length === null : !step.remove_dc;
}

const withNames = (axes, names) => new Map([...axes].map(([name, axis]) => [names.get(name) ?? name, axis]));
const inPlaceOf = (axes, old, name, axis) => new Map([...[...axes].filter(([each]) => each !== old), [name, axis]]);

/** Find the time axes of a step's inputs from those of its outputs. */
export function axesBefore(axes, step) {
  if (step.step === "rename") return withNames(axes, new Map(Object.entries(step.names).map((pair) => pair.reverse())));
  return axes.has(step.output) ? inPlaceOf(axes, step.output, step.input, step.time_axis ?? -1) : axes;
}

/** Find the time axes of a step's outputs from those of its inputs. */
export function axesAfter(axes, step) {
  if (step.step === "rename") return withNames(axes, new Map(Object.entries(step.names)));
  if (!["istft", "fir"].includes(step.step) || !axes.has(step.input)) return axes;
  return inPlaceOf(axes, step.input, step.output ?? step.input, step.result.shape.indexOf("samples"));
}

const givenFor = (step, tensors) => (Object.hasOwn(tensors, step.input) ? [named(tensors, step.input)] : []);

function withEdges(x, before, after, mode) {
  const length = x.dims.at(-1), result = span(x, -1, 0, before + length + after);
  result.data.forEach((_, at) => {
    const [row, i] = [Math.floor(at / result.dims.at(-1)), (at % result.dims.at(-1)) - before];
    const from = i >= 0 && i < length ? i : PADDING[mode](i, length);
    result.data[at] = from < 0 ? 0 : x.data[row * length + from];
  });
  return result;
}

/** `stft` and `fbank`, which compute each frame as soon as its window is full. */
function framing(step, run) {
  let [kept, lead, next] = [[], step.pad[0], 0]; // the padding still to go in front, and where the next frame starts
  return (tensors, isLast) => {
    const [given, window, hop] = [givenFor(step, tensors), step.window.length, step.hop_length];
    if (!kept.length && !given.length) return tensors;
    let samples = concatenated([...kept, ...given], -1);
    if (samples.dims.at(-1) > (isLast ? 0 : lead)) {
      [samples, lead] = [withEdges(samples, lead, isLast ? step.pad[1] : 0, step.pad_mode), 0];
    }
    const full = Math.floor((samples.dims.at(-1) - next - window) / hop) + 1;
    const count = lead ? 0 : Math.max(full - step.drop_frames, 0);
    // With no frame to give, one of silence shows the shape of the result.
    const clip = span(samples, -1, next, next + Math.max(count - 1, 0) * hop + window);
    const result = run({ ...tensors, [step.input]: clip }, { ...step, pad: [0, 0], drop_frames: 0 });
    const frames = between(result[step.output], step.axes.indexOf("frames"), 0, count);
    const input = step.keep_input ? { [step.input]: given[0] ?? between(samples, -1, 0, 0) } : {};

    next += count * hop;
    // Keep the next frame's samples, and those that the padding at the end will reflect.
    const spent = Math.max(Math.min(next, samples.dims.at(-1) - step.pad[1] - 1), 0);
    [kept, next] = [[between(samples, -1, spent)], next - spent];
    return { ...result, ...input, [step.output]: frames };
  };
}

/** `condition` and `fir`, which run on each piece together with the few samples around it. */
function filtering(step, run) {
  const [axis, resultAxis, up, ahead] = step.step === "fir"
    ? [1, step.result.shape.indexOf("samples"), step.up, step.taps[0].length + Math.abs(step.delay) + Math.abs(step.extra)]
    : [step.time_axis, 1, 1, Number(step.before_start === "reflect")];
  let [kept, returned] = [[], 0];
  return (tensors, isLast) => {
    const [given, name] = [givenFor(step, tensors), step.output ?? step.input];
    if (!kept.length && !given.length) return tensors;
    const samples = concatenated([...kept, ...given], axis);
    const result = run({ ...tensors, [step.input]: samples }, step);
    const end = Math.max(result[name].dims[resultAxis] - (isLast ? 0 : ahead), returned);
    const piece = between(result[name], resultAxis, returned, end);
    const input = step.keep_input ? { [step.input]: given[0] ?? between(samples, axis, 0, 0) } : {};
    const spent = Math.max(Math.floor((end - ahead) / up) - 1, 0);
    [kept, returned] = [[between(samples, axis, spent)], end - spent * up];
    return { ...result, ...input, [name]: piece };
  };
}

/** `istft`. A length that the graph puts out is known only with the last piece. */
function synthesis(step) {
  const [stream, axis] = [new IstftStream({ ...step, length: null }), step.result.shape.indexOf("samples")];
  let [returned, length] = [0, null];
  return (tensors, isLast) => {
    let wave = isLast ? stream.flush(tensors[step.input]) : stream.push(tensors[step.input]);
    if (step.length !== null && Object.hasOwn(tensors, step.length)) length = numbers(named(tensors, step.length))[0];
    if (length !== null) wave = (isLast ? span : between)(wave, axis, 0, length - returned);
    returned += wave.dims[axis];
    const rest = Object.entries(tensors).filter(([name]) => name !== step.input && name !== step.length);
    return Object.fromEntries([...rest, [step.output, wave]]);
  };
}

const WITH_MEMORY = { stft: framing, fbank: framing, condition: filtering, fir: filtering, istft: synthesis };

/** Prepare steps to run on pieces, as functions of `(tensors, isLast)`. `axes` has the time axes of each one's inputs. */
export const inPieces = (steps, axes, run) => steps.map((step, i) => {
  if (axes[i].has(step.input) && WITH_MEMORY[step.step]) return WITH_MEMORY[step.step](step, run);
  return (tensors) => ("input" in step && !Object.hasOwn(tensors, step.input) ? tensors : run(tensors, step));
});
