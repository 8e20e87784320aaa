"""`to-onnx`, against eager torch."""

import pytest
import torch
from torch import nn

import gsurg
from support import onnx_tools
from support.torch_tools import Lambda, noise, program_of, runner, snr, stage

pytestmark = pytest.mark.slow


def test_a_recurrent_layer_stays_dynamic_in_onnx(tmp_path):
    module = Lambda(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(3, 4, batch_first=True, bidirectional=True))
    gsurg.export(module, "x=f32[1,T=2..50,3]", tmp_path / "m.pt2")
    gsurg.apply(tmp_path / "m.pt2", [], tmp_path / "m.onnx")
    assert snr(module(x := noise(1, 41, 3)), runner(tmp_path / "m.onnx")(x)[0]) > 100


def test_noise_is_the_same_on_both_levels():
    module = Lambda(lambda _, x: x + torch.randn_like(x) * torch.rand(5))
    result = gsurg.apply(program_of(module, noise(2, 5)), "to-onnx")
    assert stage(result, "to-onnx")["numerics"]["previous"]["snr"] > 120
    assert "RandomNormalLike" in onnx_tools.ops(result.model)


def test_onnx_keeps_small_constants_names_and_lineage():
    module = Lambda(lambda _, x: {"loudness": (x * x + 1e-9).log()})
    model = gsurg.apply(program_of(module, noise(2, 5), axis=-1), "to-onnx:opset=19").model
    assert model.opset_imports[""] == 19
    assert list(model.graph.inputs[0].shape)[1].value == "T"
    assert {"mul", "add"} <= {node.outputs[0].name for node in model.graph}
    silence = torch.zeros(2, 3)
    assert snr(module(silence)["loudness"], onnx_tools.run(model, inputs_0=silence.numpy())["loudness"]) > 120


def test_atan2_on_both_axes_and_at_both_zeros(tmp_path):
    gsurg.export(Lambda(lambda _, y, x: torch.atan2(y, x)), ["y=f32[N]", "x=f32[N]"], tmp_path / "m.onnx")
    y, x = torch.cartesian_prod(*[torch.tensor([-2.0, -0.0, 0.0, 3.0])] * 2).T.contiguous()
    assert snr(torch.atan2(y, x), runner(tmp_path / "m.onnx")(y, x)[0]) > 120


FORMS = {
    "sums of exponentials": lambda x, y: [x.logaddexp(y), x.logaddexp2(y), nn.functional.logsigmoid(x)],
    "pairs": lambda x, y: [x.hypot(y), x.copysign(y), x.copysign(-1), x.fmax(y.log()), x.log().fmin(y.abs())],
    "ranks": lambda x, y: [*x.median(-1), *x.median(1, keepdim=True), *y.kthvalue(2)],
    "searches": lambda x, y: [
        torch.searchsorted(torch.arange(-2.0, 3), x.round(), side="right"),
        torch.cdist(x, y),
    ],
    "adaptive pooling": lambda x, y: [nn.AdaptiveAvgPool1d(7)(x), nn.AdaptiveAvgPool2d(3)(y)],
}


@pytest.mark.parametrize("name", FORMS)
def test_operators_that_the_exporter_lacks_or_gets_wrong(name):
    module = Lambda(lambda _, x, y: FORMS[name](x, y))
    program = program_of(module, noise(2, 4, 21), noise(2, 4, 21, seed=1), axis=-1)
    model = gsurg.apply(program, "to-onnx", verify=False).model
    for length, level in (5, 1), (22, 300):
        x, y = noise(2, 4, length) * level, noise(2, 4, length, seed=1) * level
        found = onnx_tools.run(model, inputs_0=x.numpy(), inputs_1=y.numpy()).values()
        for got, expected in zip(found, module(x, y), strict=True):
            torch.testing.assert_close(torch.tensor(got), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("factor", [4, 0.5])
def test_linear_interpolation_becomes_a_resize(factor):
    module = nn.Upsample(scale_factor=factor, mode="linear")
    model = gsurg.apply(program_of(module, noise(2, 4, 21), axis=-1), "to-onnx", verify=False).model
    assert "Resize" in onnx_tools.ops(model)
    for x in noise(2, 4, 3), noise(2, 4, 1001):
        assert snr(module(x), onnx_tools.run(model, input=x.numpy()).popitem()[1]) > 120
