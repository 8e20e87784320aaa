"""Audio models as people write them with complex numbers."""

import torch
from torch import nn
from torch.nn import functional

WIDTH = 8
SPELLINGS = {
    "1j": lambda magnitude, phase: magnitude * torch.exp(phase * 1j),
    "polar": torch.polar,
    "complex": lambda magnitude, phase: torch.complex(magnitude * phase.cos(), magnitude * phase.sin()),
    "view_as_complex": lambda magnitude, phase: torch.view_as_complex(
        torch.stack([magnitude * phase.cos(), magnitude * phase.sin()], -1)
    ),
}


class IstftNet(nn.Module):
    def __init__(self, spelling="1j", n_fft=20, hop=5):
        super().__init__()
        torch.manual_seed(0)
        self.post = nn.Conv1d(WIDTH, n_fft + 2, 7, padding=3)
        self.window = nn.Buffer(torch.hann_window(n_fft))
        self.spelling, self.n_fft, self.hop = spelling, n_fft, hop

    def forward(self, x):
        x, bins = self.post(x), self.n_fft // 2 + 1
        spectrum = SPELLINGS[self.spelling](x[:, :bins].exp(), x[:, bins:].sin())
        return torch.istft(spectrum, self.n_fft, self.hop, window=self.window)


class FoldHead(nn.Module):
    """An inverse FFT and `fold`, trimmed so that each frame gives one hop, behind an assertion."""

    def __init__(self, n_fft=64, hop=16, checked=True):
        super().__init__()
        torch.manual_seed(0)
        self.project = nn.Linear(WIDTH, n_fft + 2)
        self.window = nn.Buffer(torch.hann_window(n_fft))
        self.n_fft, self.hop, self.checked = n_fft, hop, checked

    def overlap_add(self, frames):
        size, edge = (frames.shape[-1] - 1) * self.hop + self.n_fft, (self.n_fft - self.hop) // 2
        return functional.fold(frames, (1, size), (1, self.n_fft), stride=(1, self.hop))[:, 0, 0, edge:-edge]

    def forward(self, x):
        log_magnitude, phase = self.project(x.mT).mT.chunk(2, 1)
        spectrum = log_magnitude.exp().clamp(max=100) * (phase.cos() + 1j * phase.sin())
        frames = torch.fft.irfft(spectrum, self.n_fft, dim=1) * self.window[:, None]
        envelope = self.overlap_add(self.window.square()[None, :, None].expand(1, -1, x.shape[-1]))
        if self.checked:
            assert (envelope > 1e-11).all()
        return self.overlap_add(frames) / envelope


class Enhancer(nn.Module):
    """Multiplies its input's spectrum by a complex mask."""

    def __init__(self, n_fft=64, hop=16):
        super().__init__()
        torch.manual_seed(0)
        self.mask = nn.Conv1d(n_fft // 2 + 1, n_fft + 2, 3, padding=1)
        self.n_fft, self.hop = n_fft, hop

    def forward(self, audio):
        window = torch.hann_window(self.n_fft)
        spectrum = torch.stft(audio, self.n_fft, self.hop, window=window, return_complex=True)
        mask = torch.complex(*self.mask(spectrum.abs().log1p()).tanh().chunk(2, 1))
        return torch.istft(spectrum * mask, self.n_fft, self.hop, window=window, length=audio.shape[-1])
