"""A stereo VAE with a hop of 1920 samples. Its weights are seeded."""

import os

import torch
from diffusers import AutoencoderOobleck


def load():
    torch.manual_seed(0)
    ratios, multiples = (
        ([40, 48], [1, 1]) if os.environ.get("SMALL") else ([2, 4, 4, 6, 10], [1, 2, 4, 8, 16])
    )
    return AutoencoderOobleck(downsampling_ratios=ratios, channel_multiples=multiples, sampling_rate=48000)
