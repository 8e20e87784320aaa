"""Writes the recipe's inputs under `dist/`. The language model takes embeddings, so its text is embedded here."""

import shutil
from pathlib import Path

import numpy as np
import torch
from models import load, tokenize

HERE = Path(__file__).parent
# These two are short, since Chromium may have to emulate a GPU.
PROMPT, FRAMES = "Please read this aloud.", 4


def feeds(lm, tokens, cached=0):
    """Return the graph's inputs for `tokens`, of which the first `cached` are in the cache already."""
    ids, count = torch.tensor([tokens]), len(tokens)
    mask = np.triu(np.full((1, 1, count, count), np.finfo(np.float32).min / 2, np.float32), 1)
    inputs = {
        "inputs_embeds": lm.get_input_embeddings()(ids[:, cached:]).numpy(),
        "attention_mask": mask[:, :, cached:],
        "position_ids": np.arange(cached, count, dtype=np.int64)[None],
    }
    # An empty cache is cut from that of one token, which gives it its shape.
    for number, layer in enumerate(lm.model(ids[:, : cached or 1]).cache.layers):
        inputs[f"past_k_{number}"] = layer.keys[:, :, :cached].numpy()
        inputs[f"past_v_{number}"] = layer.values[:, :, :cached].numpy()
    return inputs


def save(folder, samples):
    shutil.rmtree(folder, ignore_errors=True)  # the samples of an earlier text would be read too
    folder.mkdir(parents=True)
    for name, inputs in samples.items():
        np.savez(folder / f"{name}.npz", **inputs)


def main():
    lm = load().lm.float().eval().requires_grad_(False)
    paragraphs = (HERE / "text.txt").read_text(encoding="utf-8").strip().split("\n\n")
    prompt, *texts = tokenize([PROMPT, *paragraphs])
    save(HERE / "dist/text", {f"{number:03}": feeds(lm, text) for number, text in enumerate(texts)})
    save(
        HERE / "dist/prompt",
        {"prefill": feeds(lm, prompt[:-1]), "decode": feeds(lm, prompt, len(prompt) - 1)},
    )
    latent = np.random.default_rng(0).standard_normal((1, FRAMES, 64), np.float32)
    save(HERE / "dist/latent", {"noise": {"latent": latent}})
    print(
        f"Wrote {len(texts)} samples of {sum(map(len, texts)):,} tokens in all, and a prompt of {len(prompt)}."
    )


if __name__ == "__main__":
    main()
