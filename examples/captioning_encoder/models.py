"""An audio-captioning model's encoder: an EfficientNet-B2 on one channel, and a projection. Weights are seeded."""

import os

import torch
from torch import nn
from transformers import EfficientNetConfig, EfficientNetModel


def load():
    torch.manual_seed(0)
    width, depth, features = (0.25, 0.1, 320) if os.environ.get("SMALL") else (1.1, 1.2, 1408)
    sizes = {"width_coefficient": width, "depth_coefficient": depth, "hidden_dim": features}
    backbone = EfficientNetModel(EfficientNetConfig(num_channels=1, batch_norm_momentum=1.0, **sizes))
    # Untrained, it would let no signal through. One batch gives its norms the statistics of decibels.
    backbone.apply(lambda module: getattr(module, "reset_parameters", lambda: None)())
    backbone.train()(30 * torch.randn(8, 1, 64, 200) - 30)
    encoder = nn.ModuleDict({"backbone": backbone, "projection": nn.Linear(features, 256)})
    return nn.ModuleDict({"model": nn.ModuleDict({"encoder": encoder})})
