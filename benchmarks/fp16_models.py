"""Size and accuracy of real models after `fp16`, judged by onnx.reference.

    PYTHONPATH=tests python benchmarks/fp16_models.py OUT_DIR minilm piper smollm2=FILE.onnx kokoro=INPUTS.npz

Kokoro's INPUTS.npz holds a phrase and a real voice. The pass is given each model's first test input, and
makes up its own if the name ends in `-blind`, as in `piper-blind`.
`python tests/support/smollm2.py FILE.onnx` exports SmolLM2.
"""

import sys
import time
from pathlib import Path

import numpy as np
import onnx
from real_models import LOADERS

import gsurg
from support import half
from support.onnx_tools import snr


def describe(truth, result):
    if any(truth[name].shape != result[name].shape for name in truth):
        return "another length"
    text = f"{min(snr(truth[name], result[name]) for name in truth):.1f} dB"
    (first, *_), (got, *_) = truth.values(), result.values()
    is_audio = np.squeeze(first).ndim == 1
    return (
        f"{text} (spectrogram {snr(half.spectrogram(first), half.spectrogram(got)):.1f})"
        if is_audio
        else text
    )


def main(folder, *choices):
    for name, _, argument in (choice.partition("=") for choice in choices):
        load = LOADERS[name.removesuffix("-blind")]
        source, tests, decoder = load(argument)
        inputs = None if name.endswith("-blind") else tests[0]
        output, started = Path(folder) / f"{name}.onnx", time.perf_counter()
        stages = gsurg.apply(source, "fp16", output, inputs).report["stages"]
        print(
            f"{name}: {time.perf_counter() - started:.0f} s, {stages[-1]['bytes'] / stages[0]['bytes']:.1%} of the size"
        )

        model = onnx.load(output)
        counts = [
            sum(node.op_type in half.PRODUCTS and decoder in node.name for node in nodes)
            for nodes in (half.nodes_in_half(model), model.graph.node)
        ]
        print(f"  products{decoder and ' in '}{decoder} that run in half: {counts[0]} of {counts[1]}")
        print(f"  the pass's own figures: {stages[1]['figures']}")
        original, halved = half.reference(source, fast=True), half.reference(model, fast=True)
        print("  " + "; ".join(describe(original(feeds), halved(feeds)) for feeds in tests), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
