// The `stft` and `fbank` steps: a waveform to its spectrum, or on to mel bands and their logarithm.

import { emphasise } from "./condition.js";
import { fftOfSize } from "./fft.js";
import { evaluate } from "./formula.js";
import { padOrCut } from "./inputs.js";
import { PADDING, named, numbers, product, tensor, transposed } from "./tensors.js";

/** As `stft`, but as Kaldi does it: each frame loses its mean, is pre-emphasised, and is padded to `n_fft`. */
export const fbank = (step, tensors) => stft(step, tensors);

export function stft(step, tensors) {
  let audio = named(tensors, step.input);
  if (step.length !== null) audio = padOrCut(audio, audio.dims.length - 1, step.length);
  const [samples, length, clips] = [numbers(audio), audio.dims.at(-1), product(audio.dims.slice(0, -1))];
  const { window, hop_length: hop, pad, bins, power, filters } = step;
  const frames = Math.floor((length + pad[0] + pad[1] - window.length) / hop) + 1 - step.drop_frames;
  if (frames < 1) throw new Error(`"${step.input}" is too short for a frame of ${window.length} samples`);
  const sizes = { batch: clips, frames, bands: filters?.length ?? bins, parts: power === null ? 2 : 1 };

  const values = new (step.type === "float64" ? Float64Array : Float32Array)(product(Object.values(sizes)));
  const size = step.n_fft ?? window.length;
  const [re, im, fft] = [new Float64Array(size), new Float64Array(size), fftOfSize(size)];
  for (let row = 0, at = 0; row < clips * frames; row++) {
    const [clip, start] = [Math.floor(row / frames), (row % frames) * hop - pad[0]];
    for (let k = 0; k < window.length; k++) {
      const i = start + k >= 0 && start + k < length ? start + k : PADDING[step.pad_mode](start + k, length);
      re[k] = i < 0 ? 0 : samples[clip * length + i];
    }
    emphasise(re.subarray(0, window.length), step.remove_dc, step.preemphasis ?? 0, "edge");
    for (let k = 0; k < size; k++) re[k] = k < window.length ? re[k] * window[k] : 0;
    fft(re, im.fill(0));
    for (let k = 0; k < bins; k++) {
      if (power === null) (values[at++] = re[k]), (values[at++] = im[k]);
      else re[k] = (re[k] ** 2 + im[k] ** 2 + step.epsilon) ** (power / 2);
    }
    for (let band = 0; power !== null && band < sizes.bands; band++) {
      values[at++] = filters ? filters[band].reduce((sum, weight, k) => sum + weight * re[k], 0) : re[band];
    }
  }

  const result = evaluate(step.then, { x: values }, clips, step.type);
  const order = step.axes.filter((role) => role !== 1).map((role) => Object.keys(sizes).indexOf(role));
  const dims = step.axes.map((role) => (role === 1 ? 1 : sizes[role]));
  const kept = Object.entries(tensors).filter(([name]) => name !== step.input || step.keep_input);
  const features = tensor(step.type, transposed(result, Object.values(sizes), order), dims);
  return Object.fromEntries([...kept, [step.output, features]]);
}
