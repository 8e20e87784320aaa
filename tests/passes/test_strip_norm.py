"""`strip-norm`, against eager torch."""

import json

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import gsurg
from gsurg import host
from support import torch_heads
from support.front_ends import clips
from support.onnx_tools import model, noise, ops, run, snr
from support.torch_tools import eager

pytestmark = pytest.mark.slow


class Normalized(nn.Module):
    def __init__(self, normalize):
        super().__init__()
        torch.manual_seed(0)
        self.normalize, self.conv = normalize, nn.Conv1d(1, 3, 5)

    def forward(self, x):
        return self.conv(self.normalize(x).reshape(x.shape[0], 1, -1))


NORMS = {
    "variance": (
        lambda x: (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True, unbiased=False) + 1e-7).sqrt(),
        1e-7,
    ),
    "deviation": (lambda x: (x - x.mean()) / (x.std() + 1e-5), 1e-5),
    "rms": (lambda x: x[:, None] * (x[:, None].square().mean(-1, keepdim=True) + 3e-6).rsqrt(), 3e-6),
    "instance norm": (lambda x: functional.instance_norm(x[:, None], eps=1e-4), 1e-4),
}


@pytest.mark.parametrize("style", ["legacy", "raw", "program"])
@pytest.mark.parametrize("name", NORMS)
def test_strip_norm(name, style, tmp_path):
    module, example, x = (
        Normalized(NORMS[name][0]).eval(),
        torch.randn(3, 300),
        clips(300) + np.float32(0.001) * noise(3, 300),
    )
    source = (
        torch.export.export(module, (example,))
        if style == "program"
        else torch_heads.export(module, example, tmp_path / "in.onnx", style)
    )
    gsurg.apply(source, ["strip-norm"], tmp_path / "out.onnx")
    [step] = json.loads((tmp_path / "out.meta.json").read_text())["host"]["before"]
    got = run(tmp_path / "out.onnx", **host.load(tmp_path / "out.meta.json").before({"x": x})).popitem()[1]
    assert step["epsilon"] == NORMS[name][1] and snr(eager(module, x), got) > 100
    assert not {"Div", "Sqrt", "ReduceMean", "InstanceNormalization"} & set(ops(tmp_path / "out.onnx"))


@pytest.mark.parametrize(
    "normalize",
    [lambda x: x / 32768, lambda x: x + NORMS["variance"][0](x), torch.tanh],
    ids=["a scale", "a residual", "tanh"],
)
def test_strip_norm_near_misses(normalize, tmp_path):
    source = torch_heads.export(
        Normalized(normalize).eval(), torch.randn(2, 300), tmp_path / "in.onnx", "legacy"
    )
    with pytest.raises(gsurg.CheckError, match="no input is divided"):
        gsurg.apply(source, ["strip-norm"])


def spelled_out(before, deviation, **constants):
    return model(
        f"""g (float[B,T] x) => (float[B,1,T] y) {{
            p = {before}  m = ReduceMean(p, one)  c = Sub(p, m)  q = Mul(c, c)  v = ReduceMean(q, one)
            {deviation}  n = Div(c, d)  u = Unsqueeze(n, one)  y = Conv(u, w) }}""",
        one=[1],
        w=noise(1, 1, 1),
        **constants,
    )


@pytest.mark.parametrize(
    "source",
    [
        spelled_out("Identity(x)", "s = Sqrt(v)  d = Add(s, e)", e=1e-12),
        spelled_out("Div(x, k)", "s = Add(v, e)  d = Sqrt(s)", e=1e-7, k=32768.0),
    ],
    ids=["a tiny epsilon", "after scaling from int16"],
)
def test_strip_norm_finds_an_epsilon_of_any_size(source, tmp_path):
    gsurg.apply(source, "strip-norm", tmp_path / "out.onnx", verify=False)
    for level in (0, 1e-11, 1, 3e4):
        x = noise(2, 50) * np.float32(level)
        got = run(tmp_path / "out.onnx", **host.load(tmp_path / "out.meta.json").before({"x": x}))["y"]
        assert snr(run(source, x=x)["y"], got) > 100


@pytest.mark.parametrize(
    "source",
    [
        spelled_out("Identity(x)", "s = Sqrt(v)  d = Max(s, e)", e=1e-5),
        spelled_out("Min(x, k)", "s = Add(v, e)  d = Sqrt(s)", e=1e-5, k=50.0),
    ],
    ids=["of the deviation", "of the signal"],
)
def test_strip_norm_leaves_a_clamp(source):
    with pytest.raises(gsurg.CheckError, match="it is normalised, but"):
        gsurg.apply(source, "strip-norm", verify=False)
