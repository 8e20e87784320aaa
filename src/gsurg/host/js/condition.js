// The `condition` step: what a front end does to a waveform before it cuts it into frames.

import { named, numbers, product, tensor, transposed } from "./tensors.js";

export function condition(step, tensors) {
  const audio = named(tensors, step.input);
  const others = [...audio.dims.keys()].filter((axis) => axis !== step.time_axis);
  const [clips, length] = [product(others.map((axis) => audio.dims[axis])), audio.dims[step.time_axis]];
  const samples = transposed(numbers(audio), audio.dims, [...others, step.time_axis]);
  const lengths = step.lengths === null ? null : numbers(named(tensors, step.lengths));
  const width = step.preemphasis && step.before_start === "drop" ? Math.max(length - 1, 0) : length;
  const result = new Float64Array(clips * width);
  for (let clip = 0; clip < clips; clip++) {
    const row = samples.subarray(clip * length, (clip + 1) * length);
    emphasise(row, step.remove_dc, step.preemphasis, step.before_start);
    const end = Math.max(lengths ? lengths[clip % lengths.length] : width, 0);
    result.set(row.subarray(length - width).subarray(0, end), clip * width);
  }
  const kept = Object.entries(tensors).filter(([name]) => name !== step.input || step.keep_input);
  return Object.fromEntries([...kept, [step.output, tensor("float64", result, [clips, width])]]);
}

/** Filter samples in place. */
export function emphasise(x, removeDc, preemphasis, beforeStart) {
  const mean = removeDc ? x.reduce((sum, each) => sum + each, 0) / x.length : 0;
  let last = beforeStart === "constant" ? 0 : (beforeStart === "reflect" ? (x[1] ?? x[0]) : x[0]) - mean;
  for (let i = 0; i < x.length; i++) [x[i], last] = [x[i] - mean - preemphasis * last, x[i] - mean];
}
