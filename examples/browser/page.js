const [SAMPLE_RATE, MELS, FRAMES, CHUNK] = [24000, 80, 375, 32];
const [form, canvas, status] = ["form", "canvas", "[role=status]"].map((query) => document.querySelector(query));
const sessions = new Map();
let speakers;

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { model, backend } = Object.fromEntries(new FormData(form));
  event.submitter.disabled = true;
  status.textContent = "Running…";
  try {
    await vocode(model, backend);
  } catch (error) {
    status.textContent = `Failed: ${error.message ?? error}. Has \`make browser\` built the files?`;
  } finally {
    event.submitter.disabled = false;
  }
});

async function vocode(model, backend) {
  speakers ??= new AudioContext({ sampleRate: SAMPLE_RATE });
  const ort = await import("./node_modules/onnxruntime-web/dist/ort.min.mjs");
  const host = await import("./dist/voc_host.mjs"); // int4 changes no host step, so one module serves both
  const key = `${model} ${backend}`;
  if (!sessions.has(key)) {
    sessions.set(key, await ort.InferenceSession.create(`dist/${model}.onnx`, { executionProviders: [backend] }));
  }

  const [mel, started] = [sweep(), performance.now()];
  const { spec } = await sessions.get(key).run({ mel: new ort.Tensor("float32", mel, [1, MELS, FRAMES]) });
  const inferred = performance.now();

  const [stream, channels, chunks] = [host.stream(), spec.dims[2], []];
  let at = speakers.currentTime + 0.1;
  for (let frame = 0; frame < FRAMES; frame += CHUNK) {
    const data = spec.data.subarray(frame * channels, (frame + CHUNK) * channels);
    chunks.push(stream.push({ data, dims: [1, data.length / channels, channels] }).data);
    at = play(chunks.at(-1), at);
  }
  chunks.push(stream.flush().data);
  play(chunks.at(-1), at);

  const times = `graph ${Math.round(inferred - started)} ms, iSTFT ${Math.round(performance.now() - inferred)} ms`;
  const audio = chunks.flatMap((chunk) => [...chunk]);
  draw(audio);
  window.lastRun = { mel: [...mel], audio, whole: [...host.after({ spec }).audio.data] };
  status.textContent = `Playing ${(audio.length / SAMPLE_RATE).toFixed(1)} s: ${times}.`;
}

/** A mel spectrogram with one peak that glides up and down. */
function sweep() {
  return Float32Array.from({ length: MELS * FRAMES }, (_, i) => {
    const peak = 40 + 30 * Math.sin((i % FRAMES) / 30);
    return 4 * Math.exp(-((Math.floor(i / FRAMES) - peak) ** 2) / 20) - 1;
  });
}

/** Queues the samples for the time `at`, and returns when they end. */
function play(samples, at) {
  if (!samples.length) return at;
  const buffer = new AudioBuffer({ length: samples.length, sampleRate: SAMPLE_RATE });
  buffer.copyToChannel(samples, 0);
  const source = new AudioBufferSourceNode(speakers, { buffer });
  source.connect(speakers.destination);
  source.start(at);
  return at + buffer.duration;
}

function draw(audio) {
  const [pen, { width, height }] = [canvas.getContext("2d"), canvas];
  const scale = (0.45 * height) / audio.reduce((peak, x) => Math.max(peak, Math.abs(x)), 1e-9);
  pen.clearRect(0, 0, width, height);
  pen.fillStyle = "#3b82c4";
  for (let x = 0; x < width; x++) {
    const column = audio.slice((x * audio.length) / width, ((x + 1) * audio.length) / width);
    const [low, high] = [Math.min(...column), Math.max(...column)];
    pen.fillRect(x, height / 2 - high * scale, 1, Math.max((high - low) * scale, 1));
  }
}
