"""Makes `voc.onnx`: a small Vocos-style vocoder with seeded, untrained weights, as torch exports it.

python examples/make_voc.py      # needs the `torch` extra
"""

from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

MELS, WIDTH, N_FFT, HOP = 80, 48, 512, 128


class Block(nn.Module):
    """A ConvNeXt block over time."""

    def __init__(self) -> None:
        super().__init__()
        self.mix_time = nn.Conv1d(WIDTH, WIDTH, 7, padding=3, groups=WIDTH)
        self.mix_channels = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.GELU(), nn.Linear(3 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.mix_channels(self.mix_time(x).mT).mT


class Head(nn.Module):
    """Predicts log-magnitude and phase, and inverts them with "same" padding: HOP samples for each frame."""

    def __init__(self) -> None:
        super().__init__()
        self.out = nn.Linear(WIDTH, N_FFT + 2)
        self.window = nn.Buffer(torch.hann_window(N_FFT))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        log_magnitude, phase = self.out(x).mT.chunk(2, dim=1)
        spectrum = torch.polar(log_magnitude.exp().clamp(max=100), phase)
        frames = torch.fft.irfft(spectrum, N_FFT, dim=1) * self.window[:, None]
        envelope = self.window.square()[None, :, None].expand(1, -1, frames.shape[2])
        return self.overlap_add(frames) / self.overlap_add(envelope)

    @staticmethod
    def overlap_add(frames: torch.Tensor) -> torch.Tensor:
        samples, edge = (frames.shape[2] - 1) * HOP + N_FFT, (N_FFT - HOP) // 2
        return functional.fold(frames, (1, samples), (1, N_FFT), stride=(1, HOP))[:, 0, 0, edge:-edge]


class Vocoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv1d(MELS, WIDTH, 7, padding=3), Block(), Block())
        self.norm = nn.LayerNorm(WIDTH)
        self.head = Head()

    def forward(self, mel: torch.Tensor) -> torch.Tensor:
        return self.head(self.norm(self.backbone(mel).mT))


def load() -> Vocoder:
    torch.manual_seed(0)
    return Vocoder().eval()


if __name__ == "__main__":
    program = torch.onnx.export(
        load(),
        (torch.randn(2, MELS, 32),),
        output_names=["audio"],
        dynamic_shapes=({0: "batch", 2: "frames"},),
        opset_version=20,
        optimize=False,
        verbose=False,
    )
    for node in program.model.graph:
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)  # it holds local paths
    program.model.metadata_props["sample_rate"] = "24000"
    program.save(Path(__file__).with_name("voc.onnx"), external_data=False)
