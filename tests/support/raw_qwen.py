"""A small language model with a tied table, as torch exports it with no optimization."""

from functools import cache

import numpy as np
import torch
from torch import nn


class Logits(nn.Module):
    def __init__(self):
        from transformers import Qwen2Config, Qwen2ForCausalLM

        super().__init__()
        torch.manual_seed(0)
        sizes = {
            "hidden_size": 64,
            "intermediate_size": 160,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        }
        config = Qwen2Config(vocab_size=300, num_hidden_layers=2, tie_word_embeddings=True, **sizes)
        config._attn_implementation = "eager"
        self.model = Qwen2ForCausalLM(config)

    def forward(self, ids, positions):
        mask = torch.full((24, 24), torch.finfo(torch.float32).min).triu(1)[None, None]
        return self.model(ids, attention_mask=mask, position_ids=positions, use_cache=False).logits


def tokens(seed, start=0):
    return {
        "ids": np.random.default_rng(seed).integers(0, 300, (1, 24)),
        "positions": np.arange(24)[None] + start,
    }


@cache
def qwen(base):
    """Export the model once, below the folder `base`. Return its path, and eager torch as a function."""
    module, path = Logits().eval(), base / "raw-qwen.onnx"
    example = tuple(map(torch.from_numpy, tokens(0).values()))
    torch.onnx.export(module, example, path, output_names=["logits"], optimize=False, verbose=False)
    return path, lambda feeds: module(*map(torch.from_numpy, feeds.values())).detach().numpy()
