"""Whether SmolLM2 generates the same greedy tokens after `fuse` as eager torch does.

python benchmarks/fuse_greedy.py FUSED.onnx    # such as smollm2/1-fused.onnx of fuse_models.py
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.smollm2 import REPOSITORY

PROMPTS = ["The train to the coast leaves at", "A vocoder is a model that", "def fibonacci(n):"]
LENGTH = 48


def generate(session, table, prompt):
    cache = {
        f"past_{kind}_{layer}": np.zeros((1, 3, 0, 64), np.float32) for kind in "kv" for layer in range(30)
    }
    tokens, seen = list(prompt), 0
    for _ in range(LENGTH):
        visible = np.tri(len(tokens) - seen, len(tokens), seen, bool)[None, None]
        feeds = {
            "inputs_embeds": table[None, tokens[seen:]],
            "attention_mask": np.where(visible, 0, np.finfo(np.float32).min / 2).astype(np.float32),
            "position_ids": np.arange(seen, len(tokens))[None],
        }
        hidden, *presents = session.run(None, feeds | cache)
        cache, seen = dict(zip(cache, presents, strict=True)), len(tokens)
        tokens.append(int((table @ hidden[0, -1]).argmax()))
    return tokens


if __name__ == "__main__":
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(sys.argv[1], options)
    model = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    for text in PROMPTS:
        prompt = tokenizer(text).input_ids
        tokens = generate(session, model.lm_head.weight.numpy(), prompt)
        # Torch would have generated them if each is its choice after those before it.
        choices = model(torch.tensor([tokens[:-1]])).logits[0, len(prompt) - 1 :].argmax(-1).numpy()
        print(
            f"{np.sum(choices == tokens[len(prompt) :])} of {LENGTH} the same: {tokenizer.decode(tokens)!r}"
        )
