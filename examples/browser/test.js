// Drives the page in headless Chromium, and compares what it plays with Python's host. `make test-browser` runs it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";
import { serve } from "./serve.js";

// int4 rounds its activations to 8 bits in Python, and not in the browser.
const LEAST_SNR = { voc: 80, "voc.int4": 30 };
const FLAGS = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", "--disable-quic"];
let site, browser;

before(async () => {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const places = process.env.PATH.split(delimiter).flatMap((folder) => names.map((name) => join(folder, name)));
  const executablePath = process.env.CHROMIUM ?? places.find(existsSync);
  assert.ok(executablePath, "Chromium was not found. Install it, or set CHROMIUM to its path.");
  site = await serve(0);
  browser = await chromium.launch({ executablePath, args: FLAGS });
});

after(async () => {
  await browser?.close();
  site?.server.close();
});

for (const backend of ["wasm", "webgpu"]) {
  for (const model of Object.keys(LEAST_SNR)) {
    test(`${model} on ${backend}`, async (t) => {
      const page = await browser.newPage();
      await page.addInitScript(countPlayedSamples);
      await page.goto(site.address);
      if (backend === "webgpu" && !(await page.evaluate(async () => Boolean(await navigator.gpu?.requestAdapter())))) {
        return t.skip("this Chromium has no WebGPU adapter");
      }
      await page.selectOption("[name=model]", model);
      await page.selectOption("[name=backend]", backend);
      await page.click("button");
      const status = page.getByRole("status").filter({ hasText: /Playing|Failed/ });
      assert.match(await status.textContent({ timeout: 120_000 }), /^Playing/);
      const { mel, audio, whole, played } = JSON.parse(await page.evaluate(() => JSON.stringify({ ...lastRun, played })));
      await page.close();

      const options = { input: JSON.stringify(mel), maxBuffer: 1e8 };
      const expected = JSON.parse(execFileSync(process.env.PYTHON ?? "python3", ["reference.py", model], options));
      t.diagnostic(`${snr(expected, audio).toFixed(1)} dB against Python`);
      assert.ok(snr(expected, audio) >= LEAST_SNR[model]);
      assert.equal(snr(whole, audio), Infinity, "in chunks, the iSTFT gives the same as whole");
      assert.equal(played, audio.length);
    });
  }
}

function countPlayedSamples() {
  const { start } = AudioBufferSourceNode.prototype;
  window.played = 0;
  AudioBufferSourceNode.prototype.start = function (...when) {
    window.played += this.buffer.length;
    start.apply(this, when);
  };
}

function snr(expected, got) {
  assert.equal(got.length, expected.length);
  const power = (values) => values.reduce((sum, x) => sum + x * x, 0);
  return 10 * Math.log10(power(expected) / power(expected.map((x, i) => x - got[i])));
}
