"""Heads with a filter after the iSTFT, against eager torch."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import gsurg
from support import torch_heads
from support.onnx_tools import noise, ops, run, snr
from support.torch_heads import CHANNELS, OneConvolution, TorchIstft, Vocoder
from support.torch_tools import eager, exported

pytestmark = pytest.mark.slow
BANDS = 4


class MultiBand(nn.Module):
    """As MB-iSTFT-VITS: an iSTFT for each band, zeros between the samples, and a synthesis filter."""

    def __init__(self, invert):
        super().__init__()
        torch.manual_seed(0)
        self.post, self.invert = nn.Conv1d(CHANNELS, BANDS * 18, 3, padding=1), invert
        spread = torch.zeros(BANDS, BANDS, BANDS)
        spread[range(BANDS), range(BANDS), 0] = BANDS
        self.spread, self.synthesis = nn.Buffer(spread), nn.Buffer(torch.randn(1, BANDS, 63) / 8)
        self.eval()

    def forward(self, x):
        magnitude, phase = self.post(x).reshape(-1, 18, x.shape[2]).chunk(2, 1)
        magnitude, phase = magnitude.exp(), torch.pi * phase.sin()
        bands = self.invert(magnitude * phase.cos(), magnitude * phase.sin()).reshape(x.shape[0], BANDS, -1)
        spread = functional.conv_transpose1d(bands, self.spread, stride=BANDS)
        return functional.conv1d(functional.pad(spread, (31, 31)), self.synthesis)


def filtered(*layers):
    torch.manual_seed(0)
    return Vocoder(OneConvolution(32, 8), then=nn.Sequential(*(make() for make in layers)))


HEADS = {
    "four bands": lambda: MultiBand(OneConvolution(16, 4)),
    "a filter with a bias, then tanh": lambda: filtered(lambda: nn.Conv1d(1, 1, 9, padding=4), nn.Tanh),
    "tanh, then a filter that shortens": lambda: filtered(nn.Tanh, lambda: nn.Conv1d(1, 1, 5)),
    "repeated ends": lambda: filtered(lambda: nn.Conv1d(1, 1, 5, padding=2, padding_mode="replicate")),
    "upsampling": lambda: filtered(lambda: nn.ConvTranspose1d(1, 1, 7, stride=3, padding=1)),
}


@pytest.mark.parametrize("name", HEADS)
def test_the_filter_moves_with_the_istft(name, tmp_path):
    module = HEADS[name]()
    source = torch_heads.export(module, torch.randn(2, CHANNELS, 30), tmp_path / "in.onnx", "legacy")
    result = gsurg.apply(source, ["strip-istft"], tmp_path / "out.onnx")
    assert result.report["host_steps"] == ["istft", "fir"] and ops(result.model).count("Conv") == 1
    assert not result.report["stages"][1]["declined"]
    for shape in ((1, CHANNELS, 5), (3, CHANNELS, 101)):
        [wave] = result.steps.after(run(tmp_path / "out.onnx", x=(x := noise(*shape)))).values()
        assert snr(eager(module, x), wave) > 100
    with pytest.raises(ValueError, match="cannot be streamed"):
        result.steps.stream()


def test_four_bands_in_a_torch_program(tmp_path):
    module = MultiBand(TorchIstft(16, 4))
    gsurg.apply(exported(module, f"x=f32[1,{CHANNELS},T=8..200]"), ["strip-istft"], tmp_path / "out.pt2")
    x = noise(1, CHANNELS, 77)
    assert snr(eager(module, x), gsurg.load(tmp_path / "out.pt2")({"x": x})["output"]) > 100


def test_layers_with_an_activation_between_them_are_no_filter(tmp_path):
    module = filtered(lambda: nn.Conv1d(1, 2, 3), nn.Tanh, lambda: nn.Conv1d(2, 1, 3))
    source = torch_heads.export(module, torch.randn(2, CHANNELS, 30), tmp_path / "in.onnx", "legacy")
    with pytest.raises(gsurg.CheckError, match=r"no linear filter|what follows it"):
        gsurg.apply(source, ["strip-istft"])
