const [form, controls, canvas, status] = ["form", "fieldset", "canvas", "[role=status]"].map((query) =>
  document.querySelector(query),
);
const speaker = new Worker("speaker.js", { type: "module" });
/** Seconds. A piece that is queued for this very moment would lose its start. */
const HEAD_START = 0.02;
let speech, speakers;

await attempt(async () => {
  speech = await (await fetch("dist/speech.json")).json();
  form.text.append(...Object.keys(speech.sentences).map((text) => new Option(text)));
  for (const name of ["voice", "original"]) {
    // A first short run compiles the kernels, which would otherwise count against the first sentence.
    const ids = Object.values(speech.sentences)[0].slice(0, 16);
    showFigure(name, 1, `${((await ask({ name, ids, scales: speech.scales }, () => {})) / 1e6).toFixed(1)} MB`);
  }
  return "Ready.";
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  status.textContent = "Computing…";
  attempt(() => speak(event.submitter.value, form.text.value, form.varies.checked));
});

async function attempt(work) {
  controls.disabled = true;
  try {
    status.textContent = await work();
  } catch (error) {
    status.textContent = `Failed: ${error.message}. Has \`make demo\` built the files?`;
  }
  controls.disabled = false;
}

async function speak(name, text, varies) {
  speakers?.close(); // which stops the sentence before
  speakers = new AudioContext({ sampleRate: speech.sample_rate });
  const request = { name, ids: speech.sentences[text], scales: varies ? speech.scales : [0, 1, 0] };
  const [started, pieces] = [performance.now(), []];
  let playedUntil = 0;
  await ask(request, (piece) => {
    if (!pieces.length) showFigure(name, 2, `${Math.round(performance.now() - started)} ms`);
    playedUntil = play(piece, Math.max(playedUntil, speakers.currentTime + HEAD_START));
    pieces.push(piece);
  });
  const computed = (performance.now() - started) / 1000;
  const audio = pieces.flatMap((piece) => [...piece]);
  const seconds = audio.length / speech.sample_rate;
  showFigure(name, 3, (computed / seconds).toFixed(2));
  draw(audio);
  return `Spoke ${seconds.toFixed(1)} s in ${pieces.length === 1 ? "one piece" : `${pieces.length} pieces`}.`;
}

/** Has the worker speak, and resolves to the model's size once all pieces have come. */
function ask(request, onPiece) {
  return new Promise((resolve, reject) => {
    speaker.onerror = () => reject(new Error("onnxruntime-web did not load"));
    speaker.onmessage = ({ data: { piece, bytes, error } }) => {
      if (piece) onPiece(piece);
      else if (error) reject(new Error(error));
      else resolve(bytes);
    };
    speaker.postMessage(request);
  });
}

function showFigure(name, column, text) {
  document.getElementById(name).cells[column].textContent = text;
}

/** Queues the samples for the time `at`, and returns when they end. */
function play(samples, at) {
  if (!samples.length) return at;
  const buffer = new AudioBuffer({ length: samples.length, sampleRate: speech.sample_rate });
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
