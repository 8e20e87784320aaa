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
from support.onnx_tools import noise, ops, run, snr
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
