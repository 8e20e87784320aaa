// Drives the page in headless Chromium, and compares what it plays with Python's audio. `make test-browser` runs it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";
import { serve } from "./serve.js";

// Where the two runtimes round a float differently, an integer layer lands on the next step. An error of one
// unit in the last place takes this voice to about 25 dB in that way, while a misplaced piece would give about 0.
const LEAST_SNR = { original: 80, voice: 15 };
let site, browser, page;

before(async () => {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const places = process.env.PATH.split(delimiter).flatMap((folder) => names.map((name) => join(folder, name)));
  const executablePath = process.env.CHROMIUM ?? places.find(existsSync);
  assert.ok(executablePath, "Chromium was not found. Install it, or set CHROMIUM to its path.");
  site = await serve(0);
  browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
  page = await browser.newPage();
  await page.addInitScript(recordWhatIsPlayed);
  await page.goto(site.address);
  assert.equal(await statusLike(/Ready|Failed/), "Ready.");
  await page.uncheck("[name=varies]");
});

after(async () => {
  await browser?.close();
  site?.server.close();
});

for (const [name, leastSnr] of Object.entries(LEAST_SNR)) {
  test(`${name} speaks as it does in Python`, async (t) => {
    const [text] = await page.selectOption("[name=text]", { index: 2 });
    await page.click(`button[value=${name}]`);
    assert.match(await statusLike(/Spoke|Failed/), /^Spoke/);
    const pieces = JSON.parse(await page.evaluate(() => JSON.stringify(played.splice(0))));

    const python = process.env.PYTHON ?? "python3";
    const expected = JSON.parse(execFileSync(python, ["reference.py", name, text], { maxBuffer: 1e8 }));
    const [found, figures] = [snr(expected, pieces.flat()), await page.locator(`#${name} td`).allTextContents()];
    t.diagnostic(`size, first audio, real-time factor: ${figures.join(", ")}; ${found.toFixed(1)} dB against Python`);
    assert.ok(found >= leastSnr);
    assert.ok(figures.every((each) => parseFloat(each) > 0));
    assert.ok(name === "original" || pieces[0].length < expected.length / 10, "the first piece is a short one");
  });
}

function statusLike(hasText) {
  return page.getByRole("status").filter({ hasText }).textContent({ timeout: 120_000 });
}

function recordWhatIsPlayed() {
  const { start } = AudioBufferSourceNode.prototype;
  window.played = [];
  AudioBufferSourceNode.prototype.start = function (...when) {
    window.played.push([...this.buffer.getChannelData(0)]);
    start.apply(this, when);
  };
}

function snr(expected, got) {
  assert.equal(got.length, expected.length);
  const power = (values) => values.reduce((sum, x) => sum + x * x, 0);
  return 10 * Math.log10(power(expected) / power(expected.map((x, i) => x - got[i])));
}
