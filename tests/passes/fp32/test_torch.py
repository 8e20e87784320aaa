"""`fp32` on torch programs. Eager torch is the truth."""

import pytest
import torch

import gsurg
from support.onnx_tools import noise, snr
from support.precision_modules import Block, eager, export, types_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_fp32_widens(dtype, tmp_path):
    module, x = Block().to(dtype).float(), torch.from_numpy(noise(1, 20, 64)).to(dtype)
    gsurg.apply(export(module, dtype), "fp32", tmp_path / "out.pt2")
    program = torch.export.load(tmp_path / "out.pt2")
    assert set(types_of(program, "conv", "linear", "pow")) == {torch.float32}
    assert torch.equal(program.module()(x.float()), module(x.float()))


def test_fp32_undoes_fp16():
    module, x = Block().half().float(), noise(1, 20, 64)
    result = gsurg.apply(export(module), ["fp16", "fp32"])
    assert not types_of(result.model, "_to_copy")
    assert snr(eager(module, x), eager(result.model.module(), x)) > 110
