"""`int8` on real voices, beside onnxruntime's quantizers. Prints the figures in docs/int8.md, one line of JSON each.

    python benchmarks/int8_voices.py [VOICE...] [--phrases FILE] [--style FILE] [--folder FOLDER]

`--phrases` has other sentences to calibrate on: a JSON list whose items hold codes under "piper" and "kokoro".
`--style` is an `.npz` with a real Kokoro voice under "style". Without it, the voice is seeded noise.
The speed in wasm needs onnxruntime-web in examples/browser, where `make bench` installs it.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

import numpy as np  # noqa: E402
import soxr  # noqa: E402
import voices  # noqa: E402
from measure import gsurg, measure  # noqa: E402

from support import hub  # noqa: E402

PASSES = {"piper": ["int8", "int8:max_mb=13"], "kokoro": ["int8", "int8:max_mb=55"]}
WITH_PEERS = ("piper", "kokoro")


def onnxruntime_quantizers(source, calibration, folder):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self):
            self.left = list(calibration)

        def get_next(self):
            return self.left.pop() if self.left else None

    paths = {"onnxruntime, dynamic": folder / "dynamic.onnx", "onnxruntime, static": folder / "static.onnx"}
    dynamic, static = paths.values()
    quantization.quantize_dynamic(source, dynamic, weight_type=quantization.QuantType.QUInt8)
    quantization.quantize_static(
        source,
        static,
        Reader(),
        op_types_to_quantize=["Conv", "MatMul"],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    return paths


@cache
def recognizer():
    from transformers import pipeline

    return pipeline("automatic-speech-recognition", "openai/whisper-tiny")


def transcribe(audio, rate):
    options = {"language": "english", "task": "transcribe"}
    return [
        recognizer()(soxr.resample(each, rate, 16_000), generate_kwargs=options)["text"].strip()
        for each in audio
    ]


def word_errors(expected, found):
    """Count the words that must be changed, added or dropped."""
    first, second = (re.findall(r"[a-z0-9']+", " ".join(each).lower()) for each in (expected, found))
    row = list(range(len(second) + 1))
    for count, word in enumerate(first, 1):
        previous, row = row, [count]
        for index, other in enumerate(second):
            row.append(min(previous[index] + (word != other), previous[index + 1] + 1, row[-1] + 1))
    return f"{row[-1]} of {len(first)}"


def wasm_speedup(paths, feeds, folder):
    listed = {
        k: {"type": v.dtype.name, "data": v.ravel().tolist(), "dims": v.shape} for k, v in feeds.items()
    }
    (folder / "feeds.json").write_text(json.dumps(listed))
    command = ["node", Path(__file__).with_name("wasm_speed.mjs"), folder / "feeds.json", *paths]
    before, after = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return round(before / after, 2)


def study(name, voice, calibration, folder):
    def show(what, **figures):
        print(json.dumps({"voice": name, "file": what, **figures}), flush=True)

    inputs = folder / "inputs"
    inputs.mkdir(parents=True, exist_ok=True)
    for number, feeds in enumerate(calibration):
        np.savez(inputs / f"{number:02}.npz", **feeds)
    files, costs = {"optimize, fuse": folder / "fused.onnx"}, {}
    command = "apply", voice.path, "--pass", "optimize", "--pass", "fuse", "--inputs", inputs
    costs["optimize, fuse"] = measure(*gsurg(*command, "-o", files["optimize, fuse"]))
    for spelling in PASSES.get(name, ["int8"]):
        files[spelling] = folder / f"{re.sub(r'[:=]', '_', spelling)}.onnx"
        command = "apply", files["optimize, fuse"], "--pass", spelling, "--inputs", inputs
        costs[spelling] = measure(*gsurg(*command, "-o", files[spelling]))
    if name in WITH_PEERS:
        files |= onnxruntime_quantizers(voice.path, calibration, folder)
    if name == "kokoro":
        files["the hub's quantized file"] = hub.download(voice.repository, "onnx/model_quantized.onnx")

    sentences, texts = voice.sentences("judging"), list(voices.SENTENCES["judging"])
    original = voices.speak(voice.path, voice, sentences)
    heard = transcribe(original[0], voice.rate)
    show(
        "float32",
        mb=round(voice.path.stat().st_size / 1e6, 1),
        wrong_words=word_errors(texts, heard),
        heard=heard,
    )
    for what, path in files.items():
        if "error" in costs.get(what, {}):
            show(what, **costs[what])
            continue
        figures = {
            "mb": round(path.stat().st_size / 1e6, 1),
            **voices.judge(path, voice, sentences, original),
        }
        figures["speed"] = voices.speedup(voice.path, path, sentences[0])
        if what == "int8":
            heard = transcribe(voices.speak(path, voice, sentences)[0], voice.rate)
            figures |= {"wrong_words": word_errors(texts, heard), "heard": heard}
        if what == "int8" and name in WITH_PEERS:
            figures["wasm_speed"] = wasm_speedup([voice.path, path], sentences[0], folder)
        show(what, **figures, **costs.get(what, {}))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    for option in ("--phrases", "--style", "--folder"):
        parser.add_argument(option, type=Path)
    given = parser.parse_args()
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    known = voices.voices(np.load(given.style)["style"] if given.style else noise)
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.names or known:
            voice, calibration = known[name], known[name].sentences("calibration")
            if given.phrases:
                key = "kokoro" if name == "kokoro" else "piper"
                calibration = [
                    voice.feeds(each[key]) for each in json.loads(given.phrases.read_text("utf-8"))
                ]
            study(name, voice, calibration, (given.folder or Path(scratch)) / name)


if __name__ == "__main__":
    main()
