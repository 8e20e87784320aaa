// Times voices in onnxruntime-web's wasm backend on one thread, and prints seconds for each sample of audio.
// node benchmarks/wasm_speed.mjs FEEDS.json MODEL...
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const ort = createRequire(new URL("../examples/browser/", import.meta.url))("onnxruntime-web");
const [feedsPath, ...models] = process.argv.slice(2);
const tensor = ({ type, data, dims }) => new ort.Tensor(type, type === "int64" ? data.map(BigInt) : data, dims);
const given = Object.entries(JSON.parse(readFileSync(feedsPath, "utf8")));
const feeds = Object.fromEntries(given.map(([name, each]) => [name, tensor(each)]));
ort.env.wasm.numThreads = 1;
ort.env.logLevel = "error";

const times = [];
for (const model of models) {
  const session = await ort.InferenceSession.create(readFileSync(model));
  let best = Infinity;
  for (let round = 0; round < 2; round++) {
    const started = performance.now();
    const [audio] = Object.values(await session.run(feeds));
    best = Math.min(best, (performance.now() - started) / 1000 / audio.size);
  }
  times.push(best);
  await session.release();
}
console.log(JSON.stringify(times));
