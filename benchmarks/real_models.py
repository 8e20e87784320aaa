"""Real models for the benchmarks. Each function gives the file, real inputs, and the path of any decoder."""

import json
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from support import hub

SENTENCES = [
    "The train to the coast leaves at nine.",
    "She asked whether the river had frozen over that winter.",
]
PHONEMES = ["ðə tɹˈeɪn lˈiːvz æt nˈaɪn.", "ʃiː ˈæskt wˈɛðɚ ðə ɹˈɪvɚ hæd fɹˈoʊzən.", "ɡˈʊd mˈɔːɹnɪŋ."]  # noqa: RUF001


def minilm(_=None):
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


def piper(_=None):
    return hub.fetch("piper"), [hub.piper_inputs(each) for each in PHONEMES], "/dec/"


def kokoro(path=None):
    """`path` is an `.npz` with a phrase and a real voice. Without it, the voice is seeded noise."""
    codes = json.loads(hub.download(hub.FILES["kokoro"][0], "tokenizer.json").read_text("utf-8"))["model"][
        "vocab"
    ]
    voice = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    given = dict(np.load(path)) if path else {"style": voice, "speed": np.ones(1, np.float32)}
    others = [given | {"input_ids": np.array([[0, *(codes[each] for each in text), 0]])} for text in PHONEMES]
    return hub.fetch("kokoro"), [given, *others] if path else others, "/generator/"


LOADERS = {each.__name__: each for each in (minilm, piper, kokoro, smollm2)}
