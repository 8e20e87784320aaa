"""`lower-stft`, against eager torch and the FFT."""

import numpy as np
import pytest
import torch
from torch import nn

import gsurg
from gsurg.testing import check_pass
from support import torch_heads, torch_tools
from support.front_ends import Mel
from support.onnx_tools import model, noise, ops, session, snr
from support.torch_tools import Lambda, eager, program_of, stage

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("settings", "reason"), [({"n_fft": 2048}, "slower"), ({"phase": True}, "arctangent")]
)
def test_lower_stft_declines_unless_forced(settings, reason, tmp_path):
    module, example = Mel(**settings), torch.randn(2, 3000)
    for source in (
        torch_heads.export(module, example, tmp_path / "in.onnx", "legacy"),
        torch.export.export(module, (example,)),
    ):
        assert reason in gsurg.apply(source, ["lower-stft"]).report["stages"][1]["declined"][0]["reason"]
        assert not gsurg.apply(source, ["lower-stft:force"]).report["stages"][1]["declined"]


@pytest.mark.parametrize(
    ("parts", "node"),
    [
        (1, "DFT<onesided=1>(x)"),
        (2, "DFT(x, n)"),
        (2, "DFT<inverse=1>(x, n, one)"),
        (2, "DFT<inverse=1, onesided=1>(x, n)"),
        (1, "DFT(x, one3, one)"),
    ],
)
def test_each_kind_of_dft(parts, node):
    weights = {
        name: size
        for name, size in {"n": 12, "one": 1, "one3": 3}.items()
        if f" {name}," in node or f" {name})" in node
    }
    source = model(f"g (float[B,5,7,{parts}] x) => (float[] y) {{ y = {node} }}", opset=20, **weights)
    assert "MatMul" in ops(check_pass("lower-stft", source).model)


class Spectra(nn.Module):
    def forward(self, x):
        spectrum = torch.stft(
            x, 32, 8, 20, torch.hamming_window(20), normalized=True, return_complex=True
        ).abs()
        return torch.fft.rfft(spectrum, dim=1, norm="ortho").real


def test_lower_stft_on_a_torch_program_reaches_executorch(tmp_path):
    program = torch.export.export(Spectra(), (torch.randn(2, 200),))
    assert gsurg.apply(program, ["lower-stft"], tmp_path / "out.pte").report["verified"]
    result, x = gsurg.apply(program, ["lower-stft"]).model, noise(2, 200)
    assert "aten.stft" not in str(result.graph) and snr(eager(Spectra(), x), eager(result.module(), x)) > 100


CLIP = torch_tools.noise(1, 480_000)  # a transform of a whole clip must not cost the square of its length


def test_torch_declines_a_whole_clip():
    program = program_of(Lambda(lambda _, x: torch.fft.rfft(x).abs()), CLIP)
    [declined] = stage(gsurg.apply(program, "lower-stft", verify=False), "lower-stft")["declined"]
    assert "n_fft 480000" in declined["reason"]


def test_torch_lowers_the_start_of_a_clip():
    program = program_of(Lambda(lambda _, x: torch.fft.rfft(x, 8, norm="ortho").abs()), CLIP)
    lowered = gsurg.apply(program, "lower-stft", verify=False).model
    assert "fft_rfft" not in torch_tools.ops(lowered)
    assert all(each.numel() < 100 for each in (*lowered.state_dict.values(), *lowered.constants.values()))
    assert torch_tools.snr(np.abs(np.fft.rfft(CLIP.numpy(), 8, norm="ortho")), lowered.module()(CLIP)) > 100


def test_onnx_lowers_the_start_of_a_clip():
    source = model("g (float[1,480000,1] x) => (float[1,8,2] y) { y = DFT(x, n) }", n=np.int64(8))
    lowered = gsurg.apply(source, "lower-stft", verify=False).model
    [found] = session(lowered)({"x": CLIP.numpy()[..., None]}).values()
    assert "DFT" not in ops(lowered)
    assert torch_tools.snr(torch.fft.fft(CLIP, 8), found) > 100


@pytest.mark.parametrize(("node", "parts"), [("DFT(x, n)", 1), ("DFT<inverse=1, onesided=1>(x, n)", 2)])
def test_the_basis_covers_only_what_a_dft_reads(node, parts):
    source = model(f"g (float[1,4000,{parts}] x) => (float[] y) {{ y = {node} }}", n=np.int64(8))
    lowered, x = gsurg.apply(source, "lower-stft", verify=False).model, noise(1, 4000, parts)
    spectrum = np.fft.fft(x[..., 0], 8)
    expected = np.stack([spectrum.real, spectrum.imag], -1)
    expected = expected if parts == 1 else np.fft.irfft(x @ [1, 1j], 8)[..., None]
    assert lowered.ByteSize() < 2000 and snr(expected, session(lowered)({"x": x})["y"]) > 100


@pytest.mark.parametrize("name", ["lower-stft", "fuse"])
def test_a_float64_stft_stays(name):
    text = 'g (double[1,64,1] x) => (double[1,13,9,2] y) { y = STFT(x, hop, "", n) }'
    result = gsurg.apply(model(text, hop=np.int64(4), n=np.int64(16)), name, verify=False)
    assert ops(result.model) == ["STFT"] and "float64" in stage(result, name)["declined"][0]["reason"]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (
            lambda x: torch.stft(x, 16, center=False, return_complex=True, align_to_window=True),
            "align_to_window",
        ),
        (lambda x: torch.stft(x, 16, window=x[0, :16], return_complex=True), "its window"),
        (lambda x: torch.fft.fft(x * 1j), "real signal"),
    ],
)
def test_torch_says_what_it_declines_for(function, reason):
    program = program_of(Lambda(lambda _, x: function(x).abs()), CLIP[:, :64].clone())
    [declined] = stage(gsurg.apply(program, "lower-stft", verify=False), "lower-stft")["declined"]
    assert reason in declined["reason"]
