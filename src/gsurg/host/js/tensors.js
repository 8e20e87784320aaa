// Tensors are {type, data, dims}, in row-major order.

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, bfloat16: Float32Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};

/** For each mode: which of a clip's `n` samples fills the index `i` outside it, or -1 for a zero. */
export const PADDING = {
  constant: () => -1,
  edge: (i, n) => (i < 0 ? 0 : n - 1),
  reflect: (i, n) => (n < 2 ? 0 : n - 1 - Math.abs((Math.abs(i) % (2 * n - 2)) - (n - 1))),
};

export const product = (sizes) => sizes.reduce((a, b) => a * b, 1);

export function named(tensors, name) {
  if (!Object.hasOwn(tensors, name)) throw new Error(`a host step needs "${name}", but got ${Object.keys(tensors)}`);
  const { type, data, dims } = tensors[name];
  if (data?.length !== product(dims ?? [NaN])) throw new Error(`"${name}" must be {data, dims}, and they must agree`);
  return { type: type ?? (data instanceof Float64Array ? "float64" : "float32"), data, dims: [...dims] };
}

/** Return a tensor's elements as plain numbers. Without Float16Array, a float16 tensor holds raw bits. */
export function numbers({ type, data }) {
  if (type === "float16" && data instanceof Uint16Array) return Float32Array.from(data, fromHalf);
  return typeof data[0] === "bigint" ? Float64Array.from(data, Number) : data;
}

export function tensor(type, values, dims) {
  if (type === "float16") {
    const data = globalThis.Float16Array ? Float16Array.from(values) : Uint16Array.from(values, toHalf);
    return { type, data, dims };
  }
  const data = type.endsWith("int64")
    ? ARRAYS[type].from(values, (x) => BigInt(Math.trunc(x)))
    : new ARRAYS[type](values);
  return { type: type === "bfloat16" ? "float32" : type, data, dims };
}

/** Return, for each element of the tensor transposed to `order`, its index in the original data. */
export function offsets(dims, order) {
  let found = new Int32Array(1);
  for (const axis of order) {
    const [size, stride, outer] = [dims[axis], product(dims.slice(axis + 1)), found];
    found = new Int32Array(outer.length * size);
    for (let i = 0, at = 0; i < outer.length; i++) for (let k = 0; k < size; k++) found[at++] = outer[i] + k * stride;
  }
  return found;
}

export function transposed(values, dims, order) {
  const places = offsets(dims, order);
  const moved = new Float64Array(places.length);
  for (let i = 0; i < places.length; i++) moved[i] = values[places[i]];
  return moved;
}

export const roundToEven = (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

function fromHalf(bits) {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 1024 + fraction : fraction) * 2 ** (Math.max(exponent, 1) - 25);
}

function toHalf(x) {
  const [sign, size] = [x < 0 ? 0x8000 : 0, Math.abs(x)];
  if (!(size < 65520)) return Number.isNaN(x) ? 0x7e00 : sign | 0x7c00;
  const exponent = Math.max(Math.floor(Math.log2(size)), -14);
  return sign | (((exponent + 14) << 10) + roundToEven(size * 2 ** (10 - exponent)));
}
