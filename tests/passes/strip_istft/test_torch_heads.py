"""Heads in many spellings, each compared with eager torch."""

import functools
import json
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from torch.nn import functional

import gsurg
from gsurg import host
from support import torch_heads as heads
from support.onnx_tools import noise, ops, session, snr
from support.torch_heads import CHANNELS, OneConvolution, Vocoder, polar
from support.torch_tools import eager

pytestmark = pytest.mark.slow


def softplus_and_scaled_phase(x):
    magnitude, phase = x.chunk(2, 1)
    return polar(functional.softplus(magnitude) * torch.linspace(2, 1, 17)[:, None], torch.pi * phase.tanh())


def without_nyquist(x):
    return [functional.pad(part, (0, 0, 0, 1)) for part in heads.exp_and_phase(x)]


def accumulated_phase(x):
    return polar(x[:, :17].exp(), x[:, 17:].cumsum(-1))


def peak_normalised(wave):
    wave = wave - wave.mean(-1, keepdim=True)
    return 0.9 * wave / (wave.abs().amax(-1, keepdim=True) + 1e-6)


def short_window(n_fft):
    return functional.pad(torch.hann_window(n_fft // 2), (n_fft // 4, n_fft // 4))


@dataclass
class Variant:
    build: object
    styles: tuple = ("legacy",)
    meta: dict = field(default_factory=dict)
    at_projection: bool = True


ALL_STYLES = ("raw", "optimized", "legacy")
VARIANTS = {
    "torch.istft": Variant(
        lambda: Vocoder(heads.TorchIstft(60, 25)),
        ("raw", "optimized"),
        {"n_fft": 60, "hop_length": 25, "padding": "center", "spec_bins": 62, "frames_per_latent": 1},
    ),
    "one convolution": Variant(lambda: Vocoder(OneConvolution(32, 8)), ALL_STYLES, {"padding": "center"}),
    "same padding": Variant(lambda: Vocoder(OneConvolution(32, 8, trim=12)), meta={"padding": "same"}),
    "odd n_fft": Variant(lambda: Vocoder(OneConvolution(33, 7)), meta={"n_fft": 33, "hop_length": 7}),
    "dense overlap": Variant(lambda: Vocoder(OneConvolution(64, 2))),
    "short window": Variant(lambda: Vocoder(OneConvolution(64, 8, window=short_window))),
    "no overlap": Variant(lambda: Vocoder(OneConvolution(16, 16, trim=0, window=torch.ones))),
    "epsilon": Variant(
        lambda: Vocoder(OneConvolution(64, 16, lambda e: e + 1e-8, trim=0)), meta={"padding": "none"}
    ),
    "large epsilon": Variant(lambda: Vocoder(OneConvolution(64, 16, lambda e: e + 1e-5))),
    "clamped envelope": Variant(lambda: Vocoder(OneConvolution(64, 16, lambda e: e.clamp(min=1e-3), trim=0))),
    "two convolutions": Variant(lambda: Vocoder(heads.TwoConvolutions(20, 5)), ("legacy", "raw")),
    "matmul": Variant(lambda: Vocoder(heads.MatMulThenIdentityConvolution(32, 12)), ("legacy", "raw")),
    "polyphase": Variant(lambda: Vocoder(heads.Polyphase(32, 8))),
    "einsum": Variant(lambda: Vocoder(heads.ShiftedSums(32, 8))),
    "mirrored": Variant(lambda: Vocoder(heads.Mirrored(32, 8)), ("raw",)),
    "softplus": Variant(lambda: Vocoder(OneConvolution(32, 8), softplus_and_scaled_phase), ("legacy", "raw")),
    "cartesian": Variant(lambda: Vocoder(OneConvolution(32, 8), lambda x: (x[:, ::2], -x[:, 1::2]))),
    "no nyquist": Variant(
        lambda: Vocoder(OneConvolution(32, 8), without_nyquist, channels=32), meta={"spec_bins": 32}
    ),
    "cumsum": Variant(lambda: Vocoder(OneConvolution(32, 8), accumulated_phase), at_projection=False),
    "three projections": Variant(
        lambda: heads.ThreeProjections(OneConvolution(32, 8)).eval(), ("legacy", "raw"), {"spec_bins": 51}
    ),
    "then clip": Variant(
        lambda: Vocoder(OneConvolution(32, 8), then=lambda w: (3 * w).clamp(-0.5, 0.5)[:, 0, 3:])
    ),
    "then tanh": Variant(lambda: Vocoder(OneConvolution(32, 8), then=lambda w: w.tanh().transpose(1, 2))),
    "then peak": Variant(lambda: Vocoder(OneConvolution(32, 8), then=peak_normalised)),
}


@functools.cache
def built(name):
    return VARIANTS[name].build()


def strip(module, tmp_path, style, shape=(2, CHANNELS, 40), option="", dynamic=True):
    if dynamic:
        source = heads.shared_export(module, shape, style)
    else:
        source = heads.export(module, torch.randn(shape), tmp_path / "in.onnx", style, dynamic)
    result = gsurg.apply(source, ["strip-istft" + option], tmp_path / "out.onnx")
    steps, run = host.load(tmp_path / "out.meta.json"), session(tmp_path / "out.onnx")
    return result, lambda x: next(iter(steps.after(run(steps.before({"x": x}))).values()))


@pytest.mark.parametrize(
    ("name", "style"), [(name, style) for name, each in VARIANTS.items() for style in each.styles]
)
def test_host_plus_graph_equals_torch(name, style, tmp_path):
    variant = VARIANTS[name]
    module = built(name)
    result, pipeline = strip(module, tmp_path, style)
    for batch, frames in ((1, 5), (4, 33), (2, 150)):
        x = noise(batch, CHANNELS, frames)
        assert snr(eager(module, x), pipeline(x)) > 100
    assert [output.name for output in result.model.graph.output] == ["spec"]
    assert variant.meta.items() <= json.loads((tmp_path / "out.meta.json").read_text()).items()
    assert (set(ops(result.model)) <= {"Conv", "Concat"}) == variant.at_projection


def test_the_fallback_says_why(tmp_path):
    result, _ = strip(built("cumsum"), tmp_path, "legacy")
    [declined] = result.report["stages"][1]["declined"]
    assert "CumSum" in declined["reason"]


@pytest.mark.parametrize("name", ["one convolution", "two convolutions", "matmul"])
def test_at_spectrum_keeps_the_activations_in_the_graph(name, tmp_path):
    module = built(name)
    result, pipeline = strip(module, tmp_path, "legacy", option=":at=spectrum")
    x = noise(3, CHANNELS, 19)
    assert snr(eager(module, x), pipeline(x)) > 100
    assert "Exp" in ops(result.model) and "ConvTranspose" not in ops(result.model)


@pytest.mark.parametrize("frames", [3, 50])
@pytest.mark.parametrize("name", ["one convolution", "epsilon", "matmul"])
def test_a_static_export(name, frames, tmp_path):
    module, x = built(name), noise(1, CHANNELS, frames)
    _, pipeline = strip(module, tmp_path, "legacy", x.shape, dynamic=False)
    assert snr(eager(module, x), pipeline(x)) > 100
    assert json.loads((tmp_path / "out.meta.json").read_text())["frames_per_latent"] == 1


def test_frames_per_latent_counts_upsampling(tmp_path):
    module = torch.nn.Sequential(
        torch.nn.ConvTranspose1d(CHANNELS, CHANNELS, 4, 4), Vocoder(OneConvolution(32, 8))
    )
    strip(module.eval(), tmp_path, "legacy")
    assert json.loads((tmp_path / "out.meta.json").read_text())["frames_per_latent"] == 4


def test_a_waveform_as_long_as_the_input(tmp_path):
    module = heads.Enhancer(64, 16).eval()
    _, pipeline = strip(module, tmp_path, "legacy", (2, 640))
    for samples in (640, 641, 1007):
        x = noise(2, samples)
        assert snr(eager(module, x), pipeline(x)) > 100


def test_pcm_output(tmp_path):
    module = Vocoder(OneConvolution(32, 8), then=lambda wave: (wave.clamp(-1, 1) * 32767).to(torch.int16))
    _, pipeline = strip(module, tmp_path, "legacy")
    x = noise(1, CHANNELS, 99)
    assert pipeline(x).dtype == np.int16
    assert np.abs(pipeline(x).astype(int) - eager(module, x)).max() <= 1


def test_a_basis_computed_in_float32_is_reported_as_inexact(tmp_path):
    module = Vocoder(OneConvolution(2048, 512, dtype=torch.float32))
    result, pipeline = strip(module, tmp_path, "legacy")
    x = noise(1, CHANNELS, 20)
    assert snr(eager(module, x), pipeline(x)) > 70
    assert any("from an exact one" in note for note in result.report["stages"][1]["notes"])


def scrambled_basis():
    invert = OneConvolution(32, 8)
    invert.kernel.copy_(torch.randn_like(invert.kernel))
    return Vocoder(invert)


def one_wrong_bin():
    invert = OneConvolution(32, 8)
    invert.kernel[6] = invert.kernel[6].roll(1, -1)
    return Vocoder(invert)


NEAR_MISSES = {
    "a learned filter bank": (scrambled_basis, "ConvTranspose.*not a windowed sinusoid"),
    "one bin off": (one_wrong_bin, "n_fft 32, hop 8.*no window and envelope"),
    "a filter that wraps around": (
        lambda: Vocoder(
            OneConvolution(32, 8), then=torch.nn.Conv1d(1, 1, 5, padding=2, padding_mode="circular")
        ),
        "iSTFT",
    ),
    "a fade over the whole clip": (
        lambda: Vocoder(OneConvolution(32, 8), then=lambda w: w * torch.ones_like(w).cumsum(-1)),
        "no window and envelope",
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_declined(name, tmp_path):
    build, reason = NEAR_MISSES[name]
    with pytest.raises(gsurg.CheckError, match=f"no iSTFT head. Closest was .*{reason}"):
        strip(build(), tmp_path, "legacy")
    assert not (tmp_path / "out.onnx").exists()
