// Serves requests in a frame of Chromium, for the entry point that its address names.

import { answer, pack, unpack } from "./engine.mjs";

const BUNDLES = { "onnxruntime-web": "ort.min.mjs", "onnxruntime-web/webgpu": "ort.webgpu.min.mjs" };
const entry = new URLSearchParams(location.search).get("entry"), channel = `next?${new URLSearchParams({ entry })}`;
const bytes = async (response) => new Uint8Array(await (await response).arrayBuffer());
const read = (path) => bytes(fetch(`file?${new URLSearchParams({ path })}`));

// After a validation error the default entry point only logs, and returns a buffer that looks plausible.
const [devices, errors] = [[], []];
if (navigator.gpu) {
  const { requestDevice } = GPUAdapter.prototype;
  GPUAdapter.prototype.requestDevice = async function (...options) {
    const device = await requestDevice.apply(this, options);
    device.addEventListener("uncapturederror", (event) => errors.push(event.error.message));
    devices.push(device);
    return device;
  };
}

async function reply(message) {
  if (!(await navigator.gpu?.requestAdapter())) return pack({ missing: "this Chromium has no WebGPU adapter" });
  const watched = [...devices];
  for (const device of watched) device.pushErrorScope("validation");
  const outputs = await answer(await import(`./dist/${BUNDLES[entry]}`), "webgpu", read, unpack(message));
  for (const device of watched) errors.push((await device.popErrorScope())?.message);
  if (errors.some(Boolean)) throw new Error(`a WebGPU validation error: ${errors.find(Boolean)}`);
  errors.length = 0;
  return pack({}, outputs);
}

for (;;) {
  const message = await bytes(fetch(channel));
  const failure = await reply(message).then(
    (body) => fetch("reply", { method: "POST", body: new Blob([body]) }).then(() => null),
    (error) => pack({ error: String(error?.message ?? error) }),
  );
  if (failure) { // the runtime may be in any state now, so it starts afresh
    await fetch("reply", { method: "POST", body: failure });
    location.reload();
    break;
  }
}
