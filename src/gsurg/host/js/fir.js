// The `fir` step: a filter after an iSTFT, which may join several bands into one waveform at a higher rate.

import { evaluate } from "./formula.js";
import { shaped } from "./istft.js";
import { PADDING, named, numbers } from "./tensors.js";

export function fir(step, tensors) {
  const given = named(tensors, step.input);
  const [x, [rows, samples], { taps, up, delay }] = [numbers(given), given.dims, step];
  const [clips, length] = [rows / taps.length, Math.max(up * samples + step.extra, 0)];
  const wave = new Float64Array(clips * length).fill(step.bias);
  const margin = step.pad_mode === "constant" || !samples ? 0 : taps[0].length + Math.abs(delay) + Math.abs(step.extra);
  for (let row = 0; row < rows; row++) {
    const [own, start] = [taps[row % taps.length], Math.floor(row / taps.length) * length];
    for (let m = -margin; m < samples + margin; m++) {
      const at = m >= 0 && m < samples ? m : PADDING[step.pad_mode](m, samples);
      const [first, sample] = [up * m - delay, x[row * samples + at]];
      for (let k = Math.max(-first, 0); k < own.length && first + k < length; k++) wave[start + first + k] += sample * own[k];
    }
  }
  const result = evaluate(step.then, { wave }, clips, given.type);
  return { ...tensors, [step.input]: shaped(result, clips, length, step.result) };
}
