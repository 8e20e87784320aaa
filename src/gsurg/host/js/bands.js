// The `normalize_bands` step: each band of the features by its own mean and deviation, or by constants.

import { evaluate } from "./formula.js";
import { named, numbers, offsets, tensor } from "./tensors.js";

export function normalize_bands(step, tensors) {
  const features = named(tensors, step.input);
  const last = ["frames", "bands"].map((role) => step.axes.indexOf(role));
  const [frames, bands] = last.map((axis) => features.dims[axis]);
  const places = offsets(features.dims, [...[...features.dims.keys()].filter((axis) => !last.includes(axis)), ...last]);
  const values = Float64Array.from(numbers(features));
  const x = Float64Array.from(places, (at) => values[at]);
  const lengths = step.lengths === null ? null : numbers(named(tensors, step.lengths));
  const [[offset, hop], { deviation }, clips] = [step.frames_of_length, step, x.length / (frames * bands)];
  for (let clip = 0; clip < clips; clip++) {
    const count = lengths ? Math.floor((lengths[clip % lengths.length] + offset) / hop) : frames;
    for (let band = 0; band < bands; band++) {
      const all = Array.from({ length: frames }, (_, frame) => (clip * frames + frame) * bands + band);
      const total = (of) => all.reduce((sum, at, frame) => sum + (frame < count ? of(x[at]) : 0), 0);
      const mean = step.center ? total((each) => each) / count : 0;
      const variance = deviation && total((each) => (each - mean) ** 2) / (count - deviation.ddof);
      const scale = !deviation ? 1
        : deviation.under_root ? Math.sqrt(variance + deviation.epsilon) : Math.sqrt(variance) + deviation.epsilon;
      all.forEach((at, frame) => (x[at] = step.zero_padding && frame >= count ? 0 : (x[at] - mean) / scale));
    }
  }
  evaluate(step.then, { x }, clips, features.type).forEach((each, i) => (values[places[i]] = each));
  return { ...tensors, [step.input]: tensor(features.type, values, features.dims) };
}
