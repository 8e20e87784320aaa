"""Takes ONNX files from their makers' wheels through gsurg's commands, and prints the table in docs/zoo.md.

python benchmarks/zoo_shipped.py [NAME...]
"""

import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

import zoo  # noqa: E402

from support import wheels  # noqa: E402

SPEECH = f"--inputs {ROOT / 'examples/feature_extractor/speech.wav'} --sample-rate"
MODELS = {
    "silero_vad": f"{SPEECH} 16000 --window 576,512",
    "silero_vad_16k_sequence": f"{SPEECH} 16000 --window 576,512",
    "melspectrogram": f"{SPEECH} 16000 --audio-scale 32768",
    "embedding_model": "",
    "alexa_v0.1": "",
    "nemo80": f"{SPEECH} 16000",
    "wespeaker": f"{SPEECH} 16000",
    "gigaam_v3_conv": f"{SPEECH} 16000",
    "kaldi": f"{SPEECH} 16000",
    "resample_48_16": f"{SPEECH} 48000",
}
FIRST = {"silero_vad": "--pass set-input:sr=16000"}
STEPS = {
    "info": "info {model}",
    "optimize": "apply {model} {first} --pass optimize -o fast.onnx {inputs}",
    "strip-stft": "apply fast.onnx --pass strip-stft -o stripped.onnx {inputs}",
    "host": "host stripped.meta.json --lang js",
    "fp16": "apply fast.onnx --pass fp16 -o half.onnx {inputs}",
    "int4": "apply fast.onnx --pass int4 -o int4.onnx {inputs}",
    "check": "check fast.onnx --target webgpu {inputs}",
    "diff": "diff {model} fast.onnx {inputs}",
    "bench": "bench fast.onnx --threads 1 --runs 20 --no-operators {inputs}",
}


def cell(step: str, report: dict) -> str:
    if report.get("error") or step in ("check", "diff"):
        return zoo.cell(step, report)
    if step in ("info", "host"):
        return "yes"
    if step == "bench":
        [timed] = report["models"]
        factor = timed["real_time_factor"]
        return f"RTF {factor:.2g}" if factor else f"{timed['latency_ms']['median']:.2g} ms"
    first, *_, last = report["stages"]
    if report["outcome"] == "unchanged":
        return "unchanged"
    own = next(each for each in report["stages"] if each["name"] == step)
    snr = zoo.decibels((own if step in ("fp16", "int4") else last)["numerics"]["original"])
    if step in ("fp16", "int4"):
        return f"{last['bytes'] / first['bytes']:.0%}, {snr}"
    return f"{first['nodes']} to {last['nodes']}, {snr}"


def main(names: list[str]) -> None:
    print("| File | " + " | ".join(STEPS) + " |\n" + "|---" * (len(STEPS) + 1) + "|")
    refusals = []
    for name in names:
        cells, given = [], {"model": wheels.fetch(name), "first": FIRST.get(name, ""), "inputs": MODELS[name]}
        with tempfile.TemporaryDirectory() as folder:
            for step, command in STEPS.items():
                if step == "host" and cells[-1] == "no":
                    cells.append("")
                    continue
                report = zoo.report_of(command.format(**given).split(), folder)
                cells.append(cell(step, report))
                refusals += [f"- {name}, {step}: {report['error']['message']}"] if report.get("error") else []
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)
    print("", *refusals, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODELS))
