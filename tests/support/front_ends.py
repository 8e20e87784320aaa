"""Small models with and without a spectral front end, and audio for them."""

import numpy as np
import torch
from torch import nn

from support.onnx_tools import noise


def clips(samples):
    """Noise, a quiet tone and silence."""
    return np.stack(
        [0.3 * noise(samples), 0.01 * np.sin(0.3 * np.arange(samples)), np.zeros(samples)]
    ).astype(np.float32)


class Mel(nn.Module):
    def __init__(self, n_fft=64, power=2, phase=False, **stft):
        super().__init__()
        torch.manual_seed(0)
        self.window, self.filters = (
            nn.Buffer(torch.hann_window(stft.get("win_length", n_fft))),
            nn.Buffer(torch.rand(n_fft // 2 + 1, 10)),
        )
        self.head, self.stft, self.power, self.phase = (
            nn.Conv1d(10, 3, 3, padding=1),
            {"n_fft": n_fft, "hop_length": 20} | stft,
            power,
            phase,
        )
        self.eval()

    def forward(self, x):
        parts = torch.stft(x, window=self.window, return_complex=False, **self.stft)
        power = parts.square().sum(-1) if self.power == 2 else (parts.square().sum(-1) + 1e-9).sqrt()
        power = power * torch.atan2(parts[..., 1], parts[..., 0] + 9).cos() if self.phase else power
        decibels = 10 * (power.transpose(1, 2) @ self.filters).transpose(1, 2).clamp(min=1e-6).log10()
        return self.head(torch.maximum(decibels, decibels.max() - 60))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = nn.Conv1d(10, 3, 3, padding=1)

    def forward(self, mel):
        return self.conv(mel).reshape(mel.shape[0], 3 * mel.shape[2])
