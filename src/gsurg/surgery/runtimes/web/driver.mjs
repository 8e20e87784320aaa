// Answers gsurg's requests from standard input on standard output, until the input closes.
//
//   node driver.mjs PACKAGE            runs them here, in wasm
//   node driver.mjs PACKAGE CHROMIUM   passes them to a page, for WebGPU

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { basename, extname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { pathToFileURL } from "node:url";
import { answer, messageSize, pack, unpack } from "./engine.mjs";

const [folder, chromium] = process.argv.slice(2);
const TYPES = { ".mjs": "text/javascript", ".wasm": "application/wasm", ".html": "text/html" };
const ENTRIES = ["onnxruntime-web", "onnxruntime-web/webgpu"];
const FLAGS = [
  "--headless", "--enable-unsafe-webgpu", "--disable-gpu-watchdog", "--no-first-run", "--no-proxy-server",
  "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic",
  "--disable-background-timer-throttling", "--disable-dev-shm-usage",
  "--js-flags=--liftoff-only", // optimizing the package's wasm would take both cores for a minute
  ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []), // as root, Chromium starts in no other way
];
const START_SECONDS = 60;

async function inNode() {
  console.log = console.error; // standard output is for the answers
  const ort = await import(pathToFileURL(join(folder, "dist", "ort.node.min.mjs")));
  ort.env.wasm.numThreads = 1; // as in a page that is not cross-origin isolated
  return {
    ask: (message) => answer(ort, "wasm", readFile, unpack(message)).then(
      (outputs) => pack({}, outputs),
      (error) => pack({ error: String(error?.message ?? error) }),
    ),
  };
}

/** Serve the page to this machine alone, under a secret path, with no file but the package's and the models'. */
async function inChromium() {
  const [secret, allowed, waiting] = [randomUUID(), new Set(), new Map()];
  let [onReply, onWaiting] = [() => {}, () => {}];
  const frames = ENTRIES.map((entry) => `<iframe src="frame.html?entry=${entry}"></iframe>`).join("");
  const pages = { "index.html": frames, "frame.html": '<script type="module" src="page.mjs"></script>' };

  async function serve(request, response) {
    const { pathname, searchParams: query } = new URL(request.url, "http://localhost"), name = basename(pathname);
    if (!pathname.startsWith(`/${secret}/`)) throw new Error("not ours");
    if (name === "next") return waiting.set(query.get("entry"), response), onWaiting();
    if (name === "reply") return onReply(await buffer(request)), response.end();
    const own = pathname.includes("/dist/") ? join(folder, "dist", name) : new URL(name, import.meta.url);
    if (name === "file" && !allowed.has(query.get("path"))) throw new Error("not a model");
    const body = pages[name] ?? (await readFile(name === "file" ? query.get("path") : own));
    return response.writeHead(200, { "Content-Type": TYPES[extname(name)] ?? "application/octet-stream" }).end(body);
  }

  const server = createServer((request, response) => serve(request, response).catch(() => response.writeHead(404).end()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const profile = mkdtempSync(join(tmpdir(), "gsurg-chromium-"));
  const address = `http://127.0.0.1:${server.address().port}/${secret}/index.html`;
  const browser = spawn(chromium, [...FLAGS, `--user-data-dir=${profile}`, address], { stdio: "ignore" });
  const ended = once(browser, "exit").catch(() => {});

  async function frameFor(entry) {
    const late = new Promise((resolve) => setTimeout(resolve, START_SECONDS * 1000, true).unref());
    while (!waiting.has(entry)) {
      if (await Promise.race([new Promise((resolve) => (onWaiting = resolve)), late, ended.then(() => true)])) return null;
    }
    const frame = waiting.get(entry);
    waiting.delete(entry);
    return frame;
  }

  return {
    async ask(message) {
      const [request] = unpack(message), frame = await frameFor(request.entry);
      if (!frame) return pack({ missing: `${chromium} did not open a page` });
      for (const path of [request.model, ...Object.values(request.data)]) allowed.add(path);
      // The other frame always waits for a request, and its connection closes if the page crashes.
      const crashed = [...waiting.values()].map((other) => once(other, "close"));
      const reply = new Promise((resolve) => (onReply = resolve));
      frame.end(message);
      return Promise.race([reply, Promise.race([...crashed, ended]).then(() => null)]);
    },
    async close() {
      browser.kill();
      await ended;
      rmSync(profile, { recursive: true, force: true, maxRetries: 10 });
    },
  };
}

const runtime = await (chromium ? inChromium() : inNode());
const finish = async () => (await runtime.close?.(), process.exit());
let [chunks, size] = [[], 0];
process.stdout.on("error", finish);
process.stdin.on("close", finish).on("data", async (chunk) => {
  chunks.push(chunk);
  size += chunk.length;
  if (size < 8 || size < messageSize(Buffer.concat(chunks, 8))) return;
  const message = Buffer.concat(chunks);
  [chunks, size] = [[], 0];
  const reply = await runtime.ask(message);
  return reply ? process.stdout.write(reply) : finish();
});
