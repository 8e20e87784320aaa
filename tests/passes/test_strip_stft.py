"""`strip-stft`, against eager torch."""

import numpy as np
import pytest
import torch
from torch import nn

import gsurg
from gsurg.testing import check_pass
from support import torch_heads
from support.front_ends import Mel, Tagger, clips
from support.onnx_tools import model, noise, ops, run, snr
from support.torch_tools import eager, exported

pytestmark = pytest.mark.slow


MEL = Mel()
VARIANTS = [
    ("raw", {"power": 1}),
    ("optimized", {}),
    ("legacy", {"win_length": 40}),
    ("legacy", {"center": False, "n_fft": 50}),
]


@pytest.mark.parametrize(("style", "settings"), VARIANTS)
def test_lower_stft_and_strip_stft(style, settings, tmp_path):
    module, x = Mel(**settings), clips(777)
    source = torch_heads.export(module, torch.randn(2, 500), tmp_path / "in.onnx", style)
    lowered = check_pass("lower-stft", source).model
    assert "STFT" not in ops(lowered) and snr(eager(module, x), run(lowered, x=x).popitem()[1]) > 90

    for original in (source, lowered):
        result = check_pass("strip-stft", original)
        assert ops(result.model) == ["Conv"] and "over the batch" in result.report["stages"][1]["notes"][-1]
        assert snr(eager(module, x), run(result.model, **result.steps.before({"x": x})).popitem()[1]) > 90


@pytest.mark.parametrize(("at", "first"), [("spectrum", "MatMul"), ("mel", "Log")])
def test_strip_stft_can_stop_early(at, first):
    source = torch_heads.shared_export(MEL, (2, 500), "legacy")
    left = ops(check_pass(f"strip-stft:at={at}", source).model)
    assert next(op for op in left if op in ("STFT", "MatMul", "Log")) == first


def test_a_learned_filter_bank_is_no_front_end():
    source = model(
        "g (float[1,1,T] x) => (float[] y) { c = Conv<strides=[4]>(x, w)  y = Abs(c) }", w=noise(18, 1, 16)
    )
    with pytest.raises(gsurg.CheckError, match="Closest was the Conv"):
        gsurg.apply(source, ["strip-stft"])


def test_audio_with_an_axis_after_its_time():
    source = model(
        "g (float[B,S,1] x) => (float[B,?,33,2] y) { s = STFT(x, hop, window)  y = Tanh(s) }",
        hop=np.int64(16),
        window=np.hanning(64),
    )
    result, x = gsurg.apply(source, ["strip-stft"]), noise(2, 300, 1)
    assert ops(result.model) == ["Tanh"]
    assert snr(run(source, x=x)["y"], run(result.model, **result.steps.before({"x": x}))["y"]) > 100


class WithFrontEnd(nn.Module):
    def __init__(self):
        super().__init__()
        self.tagger = Tagger()
        self.window, self.filters = nn.Buffer(torch.hann_window(48)), nn.Buffer(torch.rand(33, 10))

    def forward(self, x):
        power = torch.stft(x, 64, 20, 48, self.window, return_complex=True).abs() ** 2
        decibels = 10 * (power.transpose(1, 2) @ self.filters).transpose(1, 2).clamp(min=1e-6).log10()
        return self.tagger(decibels.maximum(decibels.amax((1, 2), True) - 60))


@pytest.fixture(scope="module")
def with_front_end():
    module = WithFrontEnd()
    return module, exported(module, "x=f32[B=1..4,T=200..2000]")


@pytest.mark.parametrize("at", ["spectrum", "log-mel"])
def test_a_torch_program(at, with_front_end, tmp_path):
    (module, program), x = with_front_end, noise(2, 777)
    result = gsurg.apply(program, [f"strip-stft:at={at}"], tmp_path / "out.pt2")
    assert "aten.stft" not in str(result.model.graph) and ("log10" in str(result.model.graph)) == (
        at == "spectrum"
    )
    assert (
        snr(eager(module, x), eager(result.model.module(), result.steps.before({"x": x})["features"])) > 100
    )
