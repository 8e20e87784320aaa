"""iSTFT heads as people write them in torch, and the three ways to export them."""

import functools
import math
import tempfile
import warnings
from pathlib import Path

import onnx
import onnx_ir as ir
import torch
from torch import nn
from torch.nn import functional

CHANNELS = 8


def export(module, example, path, style, dynamic=True):
    """`style` is raw, optimized or legacy. The batch and the last axis are dynamic."""
    last = example.ndim - 1
    with warnings.catch_warnings(action="ignore"):
        if style == "legacy":
            axes = {"x": {0: "batch", last: "time"}} if dynamic else None
            torch.onnx.export(
                module, (example,), path, dynamo=False, opset_version=18, input_names=["x"], dynamic_axes=axes
            )
        else:
            shapes = ({0: torch.export.Dim.DYNAMIC, last: torch.export.Dim.DYNAMIC},) if dynamic else None
            program = torch.onnx.export(
                module,
                (example,),
                input_names=["x"],
                dynamic_shapes=shapes,
                optimize=style == "optimized",
                verbose=False,
            )
            program.save(path)
    return path


def shared_export(module, shape, style):
    """Like `export`, but give a ModelProto, and trace the module only once. It must never change afterwards."""
    proto = onnx.load_from_string(_traced(module, shape, "legacy" if style == "legacy" else "raw"))
    if style != "optimized":
        return proto
    program = torch.onnx.ONNXProgram(ir.from_proto(proto), None)
    program.optimize()  # all that `optimize=True` adds to an export
    return program.model_proto


@functools.cache
def _traced(module, shape, style):
    with tempfile.TemporaryDirectory() as folder:
        return export(module, torch.randn(shape), Path(folder, "m.onnx"), style).read_bytes()


class Vocoder(nn.Module):
    """A convolution, then `activations` to real and imaginary parts, `invert`, and `then`."""

    def __init__(self, invert, activations=None, then=None, channels=None):
        super().__init__()
        torch.manual_seed(0)
        self.project = nn.Conv1d(CHANNELS, channels or invert.n_fft // 2 * 2 + 2, 3, padding=1)
        self.invert, self.activations, self.then = invert, activations or exp_and_phase, then or nn.Identity()
        self.eval()

    def forward(self, x):
        return self.then(self.invert(*self.activations(self.project(x))))


def polar(magnitude, phase):
    return magnitude * phase.cos(), magnitude * phase.sin()


def exp_and_phase(x):
    half = int(x.shape[1]) // 2
    return polar(x[:, :half].exp(), x[:, half:])


class Inverse(nn.Module):
    def __init__(self, n_fft, hop, window=torch.hann_window):
        super().__init__()
        self.n_fft, self.hop = n_fft, hop
        self.window = nn.Buffer(window(n_fft))

    def basis(self, doubled=True, dtype=torch.float64):
        """Cosines and negative sines, each [bins, n_fft]."""
        bins = torch.arange(self.n_fft // 2 + 1, dtype=dtype)[:, None]
        angle = 2 * math.pi * bins * torch.arange(self.n_fft, dtype=dtype) / self.n_fft
        scale = torch.where((2 * bins % self.n_fft != 0) & doubled, 2, 1) / self.n_fft
        return (scale * angle.cos()).float(), (-scale * angle.sin()).float()


class TorchIstft(Inverse):
    def forward(self, real, imag):
        return torch.istft(torch.complex(real, imag), self.n_fft, self.hop, window=self.window)


class OneConvolution(Inverse):
    """Real and imaginary parts stacked into one ConvTranspose, and the envelope from another."""

    def __init__(self, n_fft, hop, guard=lambda envelope: envelope, trim=None, dtype=torch.float64, **kwargs):
        super().__init__(n_fft, hop, **kwargs)
        self.kernel = nn.Buffer((torch.cat(self.basis(dtype=dtype)) * self.window)[:, None])
        self.guard, self.trim = guard, n_fft // 2 if trim is None else trim

    def forward(self, real, imag):
        wave = functional.conv_transpose1d(torch.cat([real, imag], 1), self.kernel, stride=self.hop)
        ones = torch.ones_like(real[:1, :1])
        wave = wave / self.guard(
            functional.conv_transpose1d(ones, self.window.square()[None, None], stride=self.hop)
        )
        return wave[..., self.trim : -self.trim] if self.trim else wave


class TwoConvolutions(Inverse):
    """One for each part, with no envelope and without doubling the inner bins."""

    def __init__(self, n_fft, hop):
        super().__init__(n_fft, hop)
        cos, negative_sin = self.basis(doubled=False)
        self.cos, self.sin = (
            nn.Buffer((cos * self.window)[:, None]),
            nn.Buffer((-negative_sin * self.window)[:, None]),
        )

    def forward(self, real, imag):
        arguments = {"stride": self.hop, "padding": self.n_fft // 2}
        return functional.conv_transpose1d(real, self.cos, **arguments) - functional.conv_transpose1d(
            imag, self.sin, **arguments
        )


class MatMulThenIdentityConvolution(Inverse):
    """Interleaved parts with batch and frames merged, and overlap-add as a ConvTranspose."""

    def __init__(self, n_fft, hop):
        super().__init__(n_fft, hop, torch.hamming_window)
        self.matrix = nn.Buffer(torch.stack(self.basis(), 1).flatten(0, 1))
        self.placement = nn.Buffer(torch.diag(self.window)[:, None])

    def forward(self, real, imag):
        rows = torch.stack([real.transpose(1, 2), imag.transpose(1, 2)], -1).reshape(-1, len(self.matrix))
        frames = (rows @ self.matrix).reshape(real.shape[0], -1, self.n_fft).transpose(1, 2)
        return functional.conv_transpose1d(frames, self.placement, stride=self.hop).squeeze(1)


class Polyphase(Inverse):
    """A stride-1 Conv to `hop` channels, then a reshape."""

    def __init__(self, n_fft, hop):
        super().__init__(n_fft, hop)
        kernel = (torch.cat(self.basis()) * self.window).reshape(-1, n_fft // hop, hop)
        self.kernel = nn.Buffer(kernel.permute(2, 0, 1).flip(-1).contiguous())

    def forward(self, real, imag):
        blocks = functional.conv1d(
            torch.cat([real, imag], 1), self.kernel, padding=self.n_fft // self.hop - 1
        )
        return blocks.transpose(1, 2).flatten(1)


class ShiftedSums(Inverse):
    """An einsum, and overlap-add as a sum of padded blocks."""

    def __init__(self, n_fft, hop):
        super().__init__(n_fft, hop)
        self.matrix = nn.Buffer(torch.cat(self.basis()[::-1]))

    def forward(self, real, imag):
        frames = torch.einsum("bkt,kn->btn", torch.cat([imag, real], 1), self.matrix) * self.window
        blocks = [block.flatten(1) for block in frames.split(self.hop, -1)]
        last = len(blocks) - 1
        return sum(
            functional.pad(block, (i * self.hop, (last - i) * self.hop)) for i, block in enumerate(blocks)
        )


class Mirrored(Inverse):
    """Builds the two-sided spectrum, and takes the real part of a full inverse FFT."""

    def forward(self, real, imag):
        real = torch.cat([real, real[:, 1:-1].flip(1)], 1)
        imag = torch.cat([imag, -imag[:, 1:-1].flip(1)], 1)
        frames = torch.fft.ifft(torch.complex(real, imag), dim=1).real * self.window[:, None]
        size = (1, (frames.shape[2] - 1) * self.hop + self.n_fft)
        return functional.fold(frames, size, (1, self.n_fft), stride=(1, self.hop))[:, 0, 0]


class ThreeProjections(nn.Module):
    """Log-magnitude from one convolution, and phase as the angle of two more."""

    def __init__(self, invert):
        super().__init__()
        torch.manual_seed(0)
        self.heads = nn.ModuleList(nn.Conv1d(CHANNELS, invert.n_fft // 2 + 1, 1) for _ in range(3))
        self.invert = invert

    def forward(self, x):
        log_magnitude, cos_like, sin_like = (head(x) for head in self.heads)
        return self.invert(*polar(log_magnitude.exp(), torch.atan2(sin_like, cos_like)))


class Enhancer(nn.Module):
    """Masks the input's own spectrum, and gives back as many samples as it got."""

    def __init__(self, n_fft, hop):
        super().__init__()
        torch.manual_seed(0)
        self.invert = OneConvolution(n_fft, hop, trim=0, guard=lambda envelope: envelope.clamp(min=1e-11))
        self.mask = nn.Conv1d(n_fft + 2, n_fft + 2, 1)

    def forward(self, x):
        edge = self.invert.n_fft // 2
        spectrum = functional.conv1d(x[:, None], self.invert.kernel, stride=self.invert.hop, padding=edge)
        real, imag = (spectrum * self.mask(spectrum).sigmoid()).chunk(2, 1)
        return self.invert(real, imag)[:, 0, edge : edge + x.shape[1]]
