"""Takes models that gsurg was not tuned for through its commands, and prints the table in docs/zoo.md.

python benchmarks/zoo.py [--models NAME...] [--steps STEP...] [--folder DIR]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

SEEDED = Path(__file__).with_name("zoo_models.py")
IMAGE = "--input pixel_values=f32[B=1..4,3,224,224]"
CACHE = "--kv-cache --dim B=1..2 --dim S=1..64 --dim P=0..128"
MODELS = {
    "whisper-tiny encoder": "hf:openai/whisper-tiny --module model.encoder --input input_features=f32[1,80,3000]",
    "whisper-tiny decoder": f"hf:openai/whisper-tiny {CACHE} --dim E=1..1500 --dim C=1..1500",
    "wav2vec2-base-960h": "hf:facebook/wav2vec2-base-960h --input input_values=f32[1,T=4000..32000]",
    "distilgpt2": f"hf:distilbert/distilgpt2 {CACHE}",
    "t5-small": "hf:google-t5/t5-small --input input_ids=i64[1,S=2..64] --input decoder_input_ids=i64[1,T=2..64]",
    "resnet-50": f"hf:microsoft/resnet-50 {IMAGE}",
    "dinov2-small": f"hf:facebook/dinov2-small {IMAGE}",
    "EnCodec": f"{SEEDED}:encodec --input input_values=f32[1,1,9600]",
    "DAC": f"{SEEDED}:dac --input input_values=f32[1,1,512*T] --dim T=2..16",
    "HiFi-GAN": f"{SEEDED}:hifigan --input spectrogram=f32[1,T=8..64,80]",
    "VITS": f"{SEEDED}:vits --input input_ids=i64[1,T=4..32]",
}
STEPS = {
    "export": "export {model} -o raw.pt2",
    "optimize": "apply raw.pt2 --pass optimize -o fast.onnx",
    "fp16": "apply fast.onnx --pass fp16 -o half.onnx",
    "int4": "apply fast.onnx --pass int4 -o int4.onnx",
    "check": "check fast.onnx --target webgpu",
    "diff": "diff raw.pt2 fast.onnx",
    ".pte": "apply raw.pt2 -o model.pte",
}
LEFT_OUT = {("VITS", ".pte")}
"""It takes too long at this size. zoo_export.py lowers a small one."""


def run(step: str, model: str, folder: Path) -> dict:
    """The command's JSON, which is also kept in the model's folder."""
    words = STEPS[step].split()
    if step == "export":
        source, _, options = MODELS[model].partition(" --")
        words[1:2] = source, *f"--{options}".split()
    report = report_of(words, folder)
    (folder / f"{step.lstrip('.')}.json").write_text(json.dumps(report))
    return report


def report_of(words: list[str], folder: Path | str) -> dict:
    done = subprocess.run([sys.executable, "-m", "gsurg", *words, "--json"], cwd=folder, capture_output=True)
    return json.loads(done.stdout or '{"error": {"message": "the process crashed"}}')


def decibels(comparison: dict) -> str:
    return (
        "floor"
        if comparison["problem"]
        else "exact"
        if comparison["snr"] >= 300
        else f"{comparison['snr']:.0f} dB"
    )


def cell(step: str, report: dict) -> str:
    if report.get("error"):
        return "no"
    if step == "check":
        severities = Counter(each["severity"] for each in report["findings"])
        return ", ".join(f"{count} {severity}" for severity, count in severities.items()) or "clear"
    if step == "diff":
        return "agree" if report["agree"] else "differ"
    stages = {stage["name"]: stage for stage in report["stages"]}
    if step == "export":
        return f"{stages['input']['nodes']:,} nodes"
    if step == "optimize":
        nodes = f"{stages['to-onnx']['nodes']:,} to {stages['output']['nodes']:,}"
        return f"{nodes}, {decibels(stages['output']['numerics']['original'])}"
    if step == ".pte":
        partitions = stages["to-pte"]["figures"]["partitions"]
        return f"{partitions}, {decibels(stages['output']['numerics']['original'])}"
    if stages[step]["status"] == "unchanged":
        return "unchanged"
    share = stages["output"]["bytes"] / stages["input"]["bytes"]
    return f"{share:.0%}, {decibels(stages[step]['numerics']['previous'])}"


def main(models: list[str], steps: list[str], root: Path) -> None:
    print("| Model | " + " | ".join(STEPS) + " |\n" + "|---" * (len(STEPS) + 1) + "|")
    refusals = []
    for model in models:
        (folder := root / model.replace(" ", "-")).mkdir(parents=True, exist_ok=True)
        cells = []
        for step in STEPS:
            earlier = folder / f"{step.lstrip('.')}.json"
            if (step not in steps and not earlier.exists()) or (model, step) in LEFT_OUT:
                cells.append("")
                continue
            report = run(step, model, folder) if step in steps else json.loads(earlier.read_text())
            cells.append(cell(step, report))
            if report.get("error"):
                refusals.append(f"- {model}, {step}: {report['error']['message']}")
                if step in ("export", "optimize"):
                    break
        print(f"| {model} | " + " | ".join(cells) + " |", flush=True)
    print("", *refusals, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--steps", nargs="*", choices=STEPS, default=list(STEPS))
    parser.add_argument(
        "--folder", type=Path, help="Keeps the files, so that a later run can repeat single steps."
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments.models, arguments.steps, arguments.folder or Path(temporary))
