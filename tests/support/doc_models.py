"""Small torch models that stand in for those that the manual's commands name."""

from types import SimpleNamespace

import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.out, self.window = nn.Linear(64, 34), nn.Buffer(torch.hann_window(32))

    def forward(self, latent):
        magnitude, phase = self.out(latent).transpose(1, 2).chunk(2, dim=1)
        return torch.istft(torch.polar(magnitude.exp(), phase), 32, 8, window=self.window)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.decoder, self.encoder = Decoder(), nn.Conv1d(2, 8, 1920, stride=1920)

    def encode(self, x):
        mean, scale = self.encoder(x).chunk(2, dim=1)
        return SimpleNamespace(
            latent_dist=SimpleNamespace(sample=lambda: mean + scale.exp() * torch.randn_like(mean))
        )


def load():
    torch.manual_seed(0)
    return Model()
