"""`int8` on torch programs, run in ExecuTorch. Eager torch is the truth."""

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

import gsurg
from gsurg.surgery.errors import InputError
from support.onnx_tools import ops
from support.torch_tools import Lambda, noise, program_of, runner, snr, stage
from support.voices import reasons, signals

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def vocoder():
    torch.manual_seed(0)
    module = Lambda(
        lambda m, x: m.head(m.up(m.depthwise(h := m.first(x).relu()) + m.second(h)).transpose(1, 2)),
        first=weight_norm(nn.Conv1d(64, 128, 5, padding=2)),
        second=nn.Conv1d(128, 128, 3, padding=2, dilation=2, bias=False),
        depthwise=nn.Conv1d(128, 128, 3, padding=1, groups=128),
        up=nn.ConvTranspose1d(128, 64, 4, stride=2, padding=1),
        head=nn.Linear(64, 256),
    )
    program = program_of(module, noise(1, 64, 100), axis=2, low=4, high=200)
    return module, program, signals(1, 64, 100, name=program.graph_signature.user_inputs[0])


def test_convolutions_run_quantized_in_xnnpack(vocoder, tmp_path):
    module, program, inputs = vocoder
    result = gsurg.apply(program, "int8", tmp_path / "m.pte", inputs=inputs)
    assert result.report["verified"] and len(stage(result, "int8")["figures"]["in_integers"]) == 4
    assert "grouped" in reasons(stage(result, "int8"))
    assert not {"convolution", "linear"} & set(stage(result, "to-pte")["figures"]["undelegated"])
    assert (tmp_path / "m.pte").stat().st_size < 0.35 * sum(each.nbytes for each in module.parameters())
    assert snr(module(x := noise(1, 64, 37, seed=99)), runner(tmp_path / "m.pte")(x)[0]) > 26


def test_a_planar_convolution(tmp_path):
    torch.manual_seed(0)
    module = Lambda(lambda m, x: m.layer(x), layer=nn.Conv2d(32, 32, 3, stride=(2, 1), padding=1))
    program = program_of(module, x := noise(1, 32, 12, 20))
    inputs = signals(*x.shape, name=program.graph_signature.user_inputs[0])
    result = gsurg.apply(program, "int8", tmp_path / "m.pte", inputs=inputs)
    assert "convolution" not in stage(result, "to-pte")["figures"]["undelegated"]
    assert 28 < snr(module(x), runner(tmp_path / "m.pte")(x)[0]) < 50


def test_without_inputs_only_products_are_quantized(vocoder):
    found = stage(gsurg.apply(vocoder[1], "int8"), "int8")
    assert len(found["figures"]["in_integers"]) == 1 and "needs real --inputs" in reasons(found)
    with pytest.raises(InputError, match="XNNPACK has no kernel for form=qdq"):
        gsurg.apply(vocoder[1], "int8:form=qdq")


def test_for_onnx_it_runs_after_the_conversion(vocoder, tmp_path):
    module, program, inputs = vocoder
    gsurg.apply(program, "int8", tmp_path / "m.onnx", inputs=inputs)
    assert ops(tmp_path / "m.onnx").count("QLinearConv") == 3
    assert snr(module(x := noise(1, 64, 37, seed=99)), runner(tmp_path / "m.onnx")(x)[0]) > 26
