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

const sessions = [];
for (const model of models) sessions.push(await ort.InferenceSession.create(readFileSync(model)));
// V8 optimizes a kernel only after it has run for a while, so the first rounds take up to three times as long.
const ROUNDS = 6;
const best = models.map(() => Infinity);
for (let round = 0; round < ROUNDS; round++) {
  for (const [index, session] of sessions.entries()) {
    const started = performance.now();
    const [audio] = Object.values(await session.run(feeds));
    best[index] = Math.min(best[index], (performance.now() - started) / 1000 / audio.size);
  }
}
console.log(JSON.stringify(best));
