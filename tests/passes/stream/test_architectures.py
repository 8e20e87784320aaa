"""Library architectures with seeded weights against eager torch, and real voices against onnxruntime."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import gsurg
from support import hub
from support.onnx_tools import noise, run, snr
from support.streaming import joined, pushed

pytestmark = pytest.mark.slow


def seeded(name, **settings):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings)).eval()


def hifigan():
    sizes = {
        "upsample_initial_channel": 32,
        "resblock_kernel_sizes": [3, 7],
        "resblock_dilation_sizes": [[1, 3]] * 2,
    }
    return seeded("SpeechT5HifiGan", **sizes, initializer_range=0.1)


def encodec():
    return seeded("EncodecModel", hidden_size=16, num_filters=4, codebook_size=64, target_bandwidths=[1.5])


class Vocos(nn.Module):
    """ConvNeXt blocks, and a head that gives magnitude and phase to an iSTFT."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.depthwise = (
            nn.Conv1d(8, 16, 7, padding=3),
            nn.Conv1d(16, 16, 7, padding=3, groups=16),
        )
        self.block = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 48), nn.GELU(), nn.Linear(48, 16))
        self.head, self.window = nn.Linear(16, 66), nn.Buffer(torch.hann_window(64))

    def forward(self, x):
        x = self.embed(x)
        magnitude, phase = self.head(x.mT + self.block(self.depthwise(x).mT)).mT.chunk(2, 1)
        return torch.istft(
            magnitude.exp().clip(max=100) * (phase.cos() + 1j * phase.sin()), 64, 16, window=self.window
        )


class Enhancer(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.window, self.convolution = nn.Buffer(torch.hann_window(64)), nn.Conv2d(1, 2, 3, padding=1)
        self.gru, self.mask = nn.GRU(2 * 33, 16, 2, batch_first=True), nn.Linear(16, 33)

    def forward(self, x):
        spectrum = torch.stft(x, 64, 16, window=self.window, return_complex=True)
        features = self.convolution(spectrum.abs().log1p()[:, None]).relu().flatten(1, 2).mT
        mask = self.mask(self.gru(features)[0]).sigmoid().mT
        return torch.istft(spectrum * mask, 64, 16, window=self.window, length=x.shape[-1])


CASES = {
    "HiFi-GAN": (hifigan, "x=f32[B,T=2..1000,80]", (2, 41, 80), 1, "legacy", []),
    "EnCodec's encoder": (lambda: encodec().encoder, "x=f32[B,1,T=2300..99999]", (2, 1, 4321), 2, "legacy", []),
    "EnCodec's decoder": (lambda: encodec().decoder, "x=f32[B,16,T=8..1000]", (2, 16, 23), 2, "legacy", []),
    "Vocos": (Vocos, "x=f32[B,8,T=2..1000]", (2, 8, 37), 2, "dynamo", []),
    "Vocos, with its iSTFT on the host": (Vocos, "x=f32[B,8,T=2..1000]", (2, 8, 37), 2, "dynamo", ["strip-istft"]),
    "an enhancer": (Enhancer, "x=f32[B,T=100..99999]", (2, 1013), 1, "dynamo", []),
    "an enhancer, its STFT on the host": (Enhancer, "x=f32[B,T=100..99999]", (2, 1013), 1, "dynamo", ["strip-stft"]),
    "an enhancer, with both transforms on the host": (
        Enhancer, "x=f32[B,T=100..99999]", (2, 1013), 1, "dynamo", ["strip-stft", "strip-istft"],
    ),
}  # fmt: skip


@pytest.mark.parametrize(("make", "spec", "shape", "axis", "exporter", "first"), CASES.values(), ids=CASES)
def test_pieces_equal_eager_torch(make, spec, shape, axis, exporter, first, tmp_path):
    module, x = make().eval(), noise(*shape)
    raw = tmp_path / ("raw.pt2" if make is Vocos else "raw.onnx")
    gsurg.export(module, spec, raw, exporter=exporter, verify=False)
    report = gsurg.apply(raw, [*first, "stream"], tmp_path / "m.onnx").report
    assert report["verified"] and not list(tmp_path.glob("*.first.*"))
    with torch.no_grad():
        expected = module(torch.from_numpy(x)).numpy()
    pieces = pushed(gsurg.load(tmp_path / "m.onnx"), {"x": x}, {"x": axis}, [1, 0, x.shape[axis] // 7])
    [name] = pieces[0]
    assert snr(expected, joined(pieces, name)) > 80
    assert joined(pieces[:-1], name).shape[-1] > expected.shape[-1] / 2


@pytest.mark.hub
def test_piper_speaks_in_pieces(tmp_path):
    ids = np.random.default_rng(0).integers(14, 60, (1, 90))
    feeds = {"input": ids, "input_lengths": np.array([90]), "scales": np.array([0, 1, 0], np.float32)}
    gsurg.apply(hub.fetch("piper"), "stream", tmp_path / "piper.onnx", inputs=feeds, verify=False)
    pieces = list(gsurg.load(tmp_path / "piper.onnx").generate(feeds))
    assert len(pieces) > 3 and snr(run(hub.fetch("piper"), **feeds)["output"], joined(pieces, "output")) > 70


@pytest.mark.hub
@pytest.mark.long
def test_kokoro_is_stopped_by_its_instance_norms():
    with pytest.raises(gsurg.CheckError, match=r"statistic over time:\n.*") as refusal:
        gsurg.apply(hub.fetch("kokoro"), "stream", verify=False)
    assert "generator.resblocks" in str(refusal.value)
