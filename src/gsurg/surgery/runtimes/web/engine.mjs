// Answers one request with onnxruntime-web. This runs in Node.js for wasm, and in a page for WebGPU.
//
// A message is two 32-bit sizes, a JSON header, and the bytes of the tensors that the header lists.

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const MOST_SESSIONS = 3; // a streaming model needs two at once, and wasm has 4 GB for all
const sessions = new Map();

export function messageSize(bytes) {
  const sizes = new DataView(bytes.buffer, bytes.byteOffset);
  return 8 + sizes.getUint32(0, true) + sizes.getUint32(4, true);
}

export function unpack(bytes) {
  let at = 8 + new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(bytes.subarray(8, at)));
  const tensors = header.tensors.map(([name, type, dims, size]) =>
    [name, { type, dims, data: new ARRAYS[type](new Uint8Array(bytes.subarray(at, (at += size))).buffer) }]);
  return [header, tensors];
}

export function pack(header, tensors = []) {
  const listed = tensors.map(([name, { type, dims, data }]) => [name, type, dims, data.byteLength]);
  const text = new TextEncoder().encode(JSON.stringify({ ...header, tensors: listed }));
  const size = listed.reduce((sum, each) => sum + each[3], 0), bytes = new Uint8Array(8 + text.length + size);
  bytes.set(new Uint8Array(Uint32Array.of(text.length, size).buffer));
  bytes.set(text, 8);
  let at = 8 + text.length;
  for (const [, { data }] of tensors) {
    bytes.set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength), at);
    at += data.byteLength;
  }
  return bytes;
}

/** Load the request's model, and run it if it names outputs to `fetch`. `read(path)` gives a file's bytes. */
export async function answer(ort, provider, read, [request, tensors]) {
  let session = sessions.get(request.id);
  sessions.delete(request.id);
  for (const [id, old] of [...sessions].slice(0, 1 - MOST_SESSIONS)) {
    sessions.delete(id);
    await old.release();
  }
  if (!session) {
    const files = Object.entries(request.data).map(async ([path, file]) => ({ path, data: await read(file) }));
    const options = { executionProviders: [provider], externalData: await Promise.all(files) };
    session = await ort.InferenceSession.create(await read(request.model), options);
  }
  sessions.set(request.id, session);
  if (!request.fetch) return [];
  const feeds = tensors.map(([name, { type, data, dims }]) => [name, new ort.Tensor(type, data, dims)]);
  const outputs = Object.entries(await session.run(Object.fromEntries(feeds), request.fetch));
  const other = outputs.find(([, { type }]) => !ARRAYS[type]);
  if (other) throw new Error(`${other[0]} is no tensor of numbers`);
  return outputs;
}
