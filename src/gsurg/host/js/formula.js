// A formula is a number, the name of a variable, {per_bin: [...]}, or [function, argument, ...].

import { roundToEven } from "./tensors.js";

const softplus = (x) => Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x)));

const FUNCTIONS = {
  abs: Math.abs, atan: Math.atan, ceil: Math.ceil, cos: Math.cos, exp: Math.exp, floor: Math.floor, log: Math.log,
  max: Math.max, min: Math.min, pow: Math.pow, sign: Math.sign, sin: Math.sin, sqrt: Math.sqrt, tanh: Math.tanh,
  trunc: Math.trunc, round: roundToEven, erf, softplus,
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  neg: (a) => -a,
  sigmoid: (a) => Math.exp(-softplus(-a)),
  equal: (a, b) => Number(a === b),
  greater: (a, b) => Number(a > b),
  greater_equal: (a, b) => Number(a >= b),
  isnan: (a) => Number(Number.isNaN(a)),
  and: (a, b) => Number(a !== 0 && b !== 0),
  or: (a, b) => Number(a !== 0 || b !== 0),
  not: (a) => Number(a === 0),
  where: (condition, a, b) => (condition !== 0 ? a : b),
};

const isReduction = (name) => /^(clip|batch)_/.test(name);

/** Evaluate a formula on variables of `clips` rows. Each result is rounded to float32 unless `type` is float64. */
export function evaluate(formula, variables, clips, type) {
  const size = Object.values(variables)[0].length;
  const Values = type === "float64" ? Float64Array : Float32Array;

  function valuesOf(term) {
    if (typeof term === "string") return variables[term];
    const result = new Values(size);
    if (typeof term === "number") return result.fill(term);
    if (!Array.isArray(term)) return result.map((_, i) => term.per_bin[i % term.per_bin.length]);
    const [name, ...operands] = term;
    const [a, b, c] = operands.map(valuesOf);
    if (isReduction(name)) {
      const width = name.startsWith("clip") ? size / clips : size;
      for (let start = 0; start < size; start += width) {
        const row = a.subarray(start, start + width);
        const value = name.endsWith("max") ? row.reduce((x, y) => Math.max(x, y)) : row.reduce((x, y) => x + y) / width;
        result.fill(value, start, start + width);
      }
      return result;
    }
    const apply = FUNCTIONS[name];
    for (let i = 0; i < size; i++) result[i] = c ? apply(a[i], b[i], c[i]) : b ? apply(a[i], b[i]) : apply(a[i]);
    return result;
  }

  return valuesOf(formula);
}

/** Sum the error function's series of positive terms, which loses no digits. From 6 on, it rounds to 1. */
function erf(x) {
  if (!(Math.abs(x) < 6)) return Math.sign(x);
  let [sum, term] = [0, x];
  for (let n = 1; sum + term !== sum; n++) [sum, term] = [sum + term, (term * 2 * x * x) / (2 * n + 1)];
  return (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum;
}

/** Tell whether a formula takes the peak or the mean of a waveform. */
export const needsWholeClip = (term) => Array.isArray(term) && (isReduction(term[0]) || term.some(needsWholeClip));
