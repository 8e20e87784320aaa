"""Exports unmodified audio models to each target with one command, and prints the table in docs/zoo.md.

python benchmarks/zoo_export.py [--models NAME...] [--targets TARGET...]
"""

import argparse
import tempfile
from pathlib import Path

from zoo import decibels, report_of

MODELS = {
    "HTDemucs": "zoo_packages.py:htdemucs --input mix=f32[1,2,T=4000..16000]",
    "BS-RoFormer": "zoo_packages.py:bs_roformer --input raw_audio=f32[1,T=1000..16000]",
    "denoiser": "zoo_packages.py:denoiser --input mix=f32[1,1,T=1000..16000]",
    "Kokoro": "zoo_packages.py:kokoro --call forward_with_tokens --input input_ids=i64[1,T=4..16] "
    "--input ref_s=f32[1,256]",
    "Mimi": "zoo_small.py:mimi --input input_values=f32[1,1,T=4000..24000]",
    "EnCodec": "zoo_small.py:encodec --input input_values=f32[1,1,T=3200..24000]",
    "VITS": "zoo_small.py:vits --input input_ids=i64[1,T=4..32]",
    "Wav2Vec2-Conformer": "zoo_small.py:wav2vec2_conformer --input input_values=f32[1,T=1000..16000]",
    "SEW-D": "zoo_small.py:sew_d --input input_values=f32[1,T=1000..16000]",
    "Parakeet": "zoo_small.py:parakeet --input input_features=f32[1,T=32..400,80] --input attention_mask=i64[1,T]",
    "CLAP": "zoo_small.py:clap --input input_features=f32[1,1,T=100..1001,64]",
    "UnivNet": "zoo_small.py:univnet --input input_features=f32[1,T=8..64,100] --input noise_sequence=f32[1,T,8]",
    "FastSpeech2": "zoo_small.py:fastspeech2 --input input_ids=i64[1,T=4..32]",
    "Gemma3n": "zoo_small.py:gemma3n --input audio_mel=f32[1,T=64..400,16] --input audio_mel_mask=bool[1,T]",
    "Open-Unmix": "zoo_packages.py:open_unmix --input audio=f32[1,2,T=1000..8000]",
    "SNAC": "zoo_packages.py:snac --input audio_data=f32[1,1,T=1000..16000]",
    "DPRNN": "zoo_packages.py:dprnn --input wav=f32[1,T=1000..8000]",
}
FILES = {"cpu": "model.onnx", "xnnpack": "model.pte"}


def run(model: str, target: str) -> dict:
    source, *options = MODELS[model].split()
    words = ["export", str(Path(__file__).parent / source), *options, "--target", target, "-o", FILES[target]]
    with tempfile.TemporaryDirectory() as folder:
        return report_of(words, folder)


def cell(report: dict) -> str:
    if report.get("error"):
        return "no"
    if not report["verified"]:
        return str(report["outcome"])
    return "floor" if report["amplifies_rounding"] else decibels(report["stages"][-1]["numerics"]["original"])


def main(models: list[str], targets: list[str]) -> None:
    print(
        "| Model | "
        + " | ".join(f"`{each}`" for each in targets)
        + " |\n"
        + "|---" * (len(targets) + 1)
        + "|"
    )
    refusals = []
    for model in models:
        reports = {target: run(model, target) for target in targets}
        print(f"| {model} | " + " | ".join(map(cell, reports.values())) + " |", flush=True)
        refusals += [
            f"- {model}, {target}: {each['error']['message']}"
            for target, each in reports.items()
            if each.get("error")
        ]
    print("", *refusals, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--targets", nargs="*", choices=FILES, default=list(FILES))
    main(**vars(parser.parse_args()))
