"""Size and accuracy of real models after `fp16`, judged by onnx.reference.

    PYTHONPATH=tests python benchmarks/fp16_models.py OUT_DIR minilm piper smollm2=FILE.onnx kokoro=INPUTS.npz

Kokoro's INPUTS.npz holds a phrase and a real voice. The pass is given each model's first test input, and
makes up its own if the name ends in `-blind`, as in `piper-blind`.
`python tests/support/smollm2.py FILE.onnx` exports SmolLM2.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from tokenizers import Tokenizer

import gsurg
from support import half, hub
from support.onnx_tools import snr

SENTENCES = [
    "The train to the coast leaves at nine.",
    "She asked whether the river had frozen over that winter.",
]
PHONEMES = ["ðə tɹˈeɪn lˈiːvz æt nˈaɪn.", "ʃiː ˈæskt wˈɛðɚ ðə ɹˈɪvɚ hæd fɹˈoʊzən.", "ɡˈʊd mˈɔːɹnɪŋ."]  # noqa: RUF001


def minilm(_):
    tokenizer = Tokenizer.from_file(str(hub.download(hub.FILES["minilm"][0], "tokenizer.json")))
    tokenizer.no_padding()
    rows = [np.array([tokenizer.encode(sentence).ids]) for sentence in SENTENCES]
    tests = [{"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0} for ids in rows]
    return hub.fetch("minilm"), tests, ""


def smollm2(path):
    from transformers import AutoModel, AutoTokenizer

    from support.smollm2 import REPOSITORY

    model = AutoModel.from_pretrained(REPOSITORY).float().requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    past = {
        f"past_{kind}_{layer}": np.zeros((1, 3, 0, 64), np.float32) for kind in "kv" for layer in range(30)
    }

    def feeds(text, start):
        ids = tokenizer(text, return_tensors="pt").input_ids
        mask = np.where(np.tri(ids.shape[1], dtype=bool), 0, np.finfo(np.float32).min / 2).astype(np.float32)
        return past | {
            "inputs_embeds": model.embed_tokens(ids).numpy(),
            "attention_mask": mask[None, None],
            "position_ids": np.arange(ids.shape[1])[None] + start,
        }

    return (
        Path(path),
        [feeds(SENTENCES[0], 0), feeds(SENTENCES[1], 0), feeds(" ".join(SENTENCES[::-1]), 5000)],
        "",
    )


def piper(_):
    repository, file = hub.FILES["piper"]
    codes = json.loads(hub.download(repository, f"{file}.json").read_text("utf-8"))["phoneme_id_map"]
    rows = [
        [code for phoneme in f"^{text}" for code in (*codes[phoneme], 0)] + codes["$"] for text in PHONEMES
    ]
    scales = np.array([0.667, 1, 0.8], np.float32)
    tests = [
        {"input": np.array([row]), "input_lengths": np.array([len(row)]), "scales": scales} for row in rows
    ]
    return hub.fetch("piper"), tests, "/dec/"


def kokoro(path):
    codes = json.loads(hub.download(hub.FILES["kokoro"][0], "tokenizer.json").read_text("utf-8"))["model"][
        "vocab"
    ]
    given = dict(np.load(path))
    others = [given | {"input_ids": np.array([[0, *(codes[each] for each in text), 0]])} for text in PHONEMES]
    return hub.fetch("kokoro"), [given, *others], "/generator/"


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
        load = {each.__name__: each for each in (minilm, smollm2, piper, kokoro)}[name.removesuffix("-blind")]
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
