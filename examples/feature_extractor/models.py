"""wav2vec2-base-960h with its real weights. Small, it is a WavLM with seeded ones."""

import os

import torch
from transformers import AutoModel, WavLMConfig


def load():
    if not os.environ.get("SMALL"):
        return AutoModel.from_pretrained("facebook/wav2vec2-base-960h")
    torch.manual_seed(0)
    return AutoModel.from_config(WavLMConfig(conv_dim=[32] * 7, hidden_size=48, num_hidden_layers=1))
