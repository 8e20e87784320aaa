// A worker that runs the two models, so that the page stays free to play each piece as it comes.

import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";

ort.env.wasm.numThreads = 1;

/** Each gives its size, and a function that yields the audio of some inputs in pieces. */
const LOADERS = {
  async voice() {
    const { connect, generate } = await import("./dist/voice_host.mjs");
    const run = await connect(ort);
    const { model, host } = await (await fetch("dist/voice.meta.json")).json();
    return { bytes: await sizeOf(model.file, host.stream.first.file), speak: (inputs) => generate(inputs, run) };
  },
  async original() {
    const session = await ort.InferenceSession.create("dist/original.onnx");
    return {
      bytes: await sizeOf("original.onnx"),
      async *speak(inputs) {
        yield session.run(inputs);
      },
    };
  },
};
const models = {};

/** Answers with a `piece` for each part of the audio, and then with `bytes` or an `error`. */
onmessage = async ({ data: { name, ids, scales } }) => {
  try {
    const model = (models[name] ??= await LOADERS[name]());
    const inputs = {
      input: new ort.Tensor("int64", ids, [1, ids.length]),
      input_lengths: new ort.Tensor("int64", [ids.length]),
      scales: new ort.Tensor("float32", scales),
    };
    for await (const { output } of model.speak(inputs)) postMessage({ piece: output.data });
    postMessage({ bytes: model.bytes });
  } catch (error) {
    postMessage({ error: error.message ?? String(error) });
  }
};

async function sizeOf(...files) {
  const answers = await Promise.all(files.map((file) => fetch(`dist/${file}`, { method: "HEAD" })));
  return answers.reduce((sum, answer) => sum + Number(answer.headers.get("Content-Length")), 0);
}
