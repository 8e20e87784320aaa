"""`lower-istft` on unmodified vocoders and an enhancer, all the way to each runtime."""

import pytest
import torch

import gsurg
from support import onnx_tools, torch_heads
from support.complex_heads import SPELLINGS, WIDTH, Enhancer, FoldHead, IstftNet
from support.torch_heads import OneConvolution, Vocoder
from support.torch_tools import Lambda, has_complex, matches, noise, ops, program_of, runner, stage

pytestmark = pytest.mark.slow


FEATURES = f"x=f32[1,{WIDTH},T=8..200]"


@pytest.mark.long
@pytest.mark.parametrize(
    ("build", "suffixes"),
    [
        *((lambda s=s: IstftNet(s), [".onnx", ".pte"] if s == "1j" else [".onnx"]) for s in SPELLINGS),
        (FoldHead, [".onnx", ".pte"]),
    ],
    ids=[*SPELLINGS, "fold"],
)
def test_heads_reach_the_runtimes(build, suffixes, tmp_path):
    gsurg.export(module := build(), FEATURES, tmp_path / "raw.pt2")
    for output in (tmp_path / f"voc{suffix}" for suffix in suffixes):
        result = gsurg.apply(tmp_path / "raw.pt2", ["split-complex", "lower-istft"], output)
        assert result.report["against_eager"]
        assert matches(module, runner(output), (1, WIDTH), (8, 37, 200))


def test_a_pte_takes_a_batch_of_clips(tmp_path):
    raw = gsurg.export(module := IstftNet(), f"x=f32[B=1..3,{WIDTH},T=8..50]").model
    gsurg.apply(raw, [], tmp_path / "voc.pte")
    assert matches(module, runner(tmp_path / "voc.pte"), (3, WIDTH), (8, 50))


def test_an_enhancer_reaches_the_runtimes(tmp_path):
    gsurg.export(module := Enhancer(), "audio=f32[1,T=100..4000]", tmp_path / "raw.pt2")
    for output in (tmp_path / "net.onnx", tmp_path / "net.pte"):
        result = gsurg.apply(tmp_path / "raw.pt2", "lower-istft", output)
        assert "polyphase" in stage(result, "lower-istft")["notes"][-1]
        assert matches(module, runner(output), (1,), (100, 1237, 4000))


@pytest.mark.parametrize("form", ["polyphase", "transposed"])
def test_lowering_before_splitting(form):
    module = IstftNet(n_fft=22, hop=5)
    lowered = gsurg.apply(program_of(module, noise(2, WIDTH, 12), axis=-1), f"lower-istft:form={form}")
    assert "istft" not in ops(lowered.model)
    assert "basis of 2.4 kB" in stage(lowered, "lower-istft")["notes"][0]
    program = gsurg.apply(lowered.model, "split-complex").model
    assert not has_complex(program)
    assert matches(module, lambda x: [program.module()(x)], (2, WIDTH), (5, 40))


LOWERED_IN_ONNX = {
    "epsilon at the edges": lambda: Vocoder(OneConvolution(64, 16, lambda e: e + 1e-8, trim=0)),
    "two convolutions": lambda: Vocoder(torch_heads.TwoConvolutions(20, 5)),
    "merged batch": lambda: Vocoder(torch_heads.MatMulThenIdentityConvolution(32, 12)),
    "followed by a filter": lambda: Vocoder(
        OneConvolution(32, 8), then=torch.nn.Sequential(torch.nn.Conv1d(1, 2, 3), torch.nn.Tanh())
    ),
}


@pytest.mark.parametrize("name", LOWERED_IN_ONNX)
def test_lowering_in_onnx(name, tmp_path):
    module = LOWERED_IN_ONNX[name]()
    path = torch_heads.export(module, noise(2, WIDTH, 12), tmp_path / "m.onnx", "legacy")
    gsurg.apply(path, "lower-istft", output := tmp_path / "out.onnx")
    assert "ConvTranspose" not in onnx_tools.ops(output)
    assert matches(module, runner(output), (3, WIDTH), (6, 50))


def test_lowering_in_onnx_keeps_the_input_length(tmp_path):
    module = torch_heads.Enhancer(32, 8).eval()
    path = torch_heads.export(module, noise(2, 203), tmp_path / "m.onnx", "legacy")
    gsurg.apply(path, "lower-istft", output := tmp_path / "out.onnx")
    assert "ConvTranspose" not in onnx_tools.ops(output)
    assert matches(module, runner(output), (2,), (101, 640))


def test_the_shipped_vocoder_loses_its_dft():
    result = gsurg.apply(onnx_tools.VOC, "lower-istft")
    assert not {"DFT", "Col2Im", "ScatterND"} & set(onnx_tools.ops(result.model))
    assert stage(result, "output")["numerics"]["original"]["snr"] > 90


@pytest.mark.parametrize("level", ["aten", "onnx"])
def test_a_learned_upsampler_is_no_istft(level, tmp_path):
    module, x = torch.nn.ConvTranspose1d(WIDTH, 1, 16, stride=4, bias=False).eval(), noise(2, WIDTH, 12)
    model = (
        program_of(module, x, axis=-1)
        if level == "aten"
        else torch_heads.export(module, x, tmp_path / "m.onnx", "legacy")
    )
    assert stage(gsurg.apply(model, "lower-istft"), "lower-istft")["status"] == "unchanged"
    with pytest.raises(gsurg.CheckError, match="no iSTFT head"):
        gsurg.apply(model, "strip-istft")


@pytest.mark.filterwarnings("ignore:The length of signal is shorter")
def test_a_fixed_length_is_reached_from_few_frames():
    window = torch.hamming_window(16)
    module = Lambda(lambda _, x: torch.istft(torch.complex(x, -x), 16, 4, window=window, length=210))
    lowered = gsurg.apply(program_of(module, noise(1, 9, 51), axis=2), "lower-istft", verify=False).model
    assert matches(module, lambda x: [lowered.module()(x)], (1, 9), (8, 51))


def test_a_float64_istft_stays_in_onnx():
    source = onnx_tools.model(
        """g (double[1,T,16,2] x) => (double[1,S] y) {
            d = DFT<inverse=1, axis=2>(x)  r = Gather<axis=3>(d, zero)  y = Reshape(r, flat) }""",
        zero=0,
        flat=[1, -1],
    )
    result = gsurg.apply(source, "lower-istft", verify=False)
    assert "DFT" in onnx_tools.ops(result.model)
    assert "float64" in stage(result, "lower-istft")["declined"][0]["reason"]
