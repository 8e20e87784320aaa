"""The model that holds the speaker encoder. Its weights are seeded."""

import os

import torch
from transformers.models.qwen2_5_omni import Qwen2_5OmniDiTConfig, Qwen2_5OmniToken2WavDiTModel


def load():
    torch.manual_seed(0)
    width, groups = (16, 2) if os.environ.get("SMALL") else (512, 8)
    encoder = {"enc_channels": [width] * 4 + [3 * width], "enc_res2net_scale": groups, "enc_dim": 2048}
    sizes = {"mel_dim": 128, "enc_attention_channels": 128, "enc_se_channels": 128, "num_hidden_layers": 1}
    return Qwen2_5OmniToken2WavDiTModel(Qwen2_5OmniDiTConfig(**encoder, **sizes))
