"""`fp16` on torch programs. Eager torch is the truth."""

import pytest
import torch

import gsurg
from support.onnx_tools import noise, snr
from support.precision_modules import Block, Products, eager, export, in_executorch, kernels, shared, types_of

pytestmark = pytest.mark.slow


def test_fp16_halves_the_products_and_keeps_the_variance(tmp_path):
    module, loud = shared(Block), 3000 * noise(1, 20, 64)
    gsurg.apply(export(module), "fp16", tmp_path / "out.pt2")
    program = torch.export.load(tmp_path / "out.pt2")
    assert types_of(program, "conv", "linear") == [torch.float16] * 4
    assert types_of(program, "pow", "mean", "rsqrt") == [torch.float32] * 3
    assert len(types_of(program, "_to_copy")) == 4
    assert snr(eager(module, loud), eager(program.module(), loud)) > 55


@pytest.mark.parametrize("kind", [Block, Products])
def test_fp16_reaches_xnnpack(kind, tmp_path):
    module, x = shared(kind), noise(1, 33, 64)
    gsurg.apply(export(module), "fp16", tmp_path / "out.pte")
    assert not {"aten::convolution", "aten::mm"} & kernels(tmp_path / "out.pte")
    assert snr(eager(module, x), in_executorch(tmp_path / "out.pte", x)) > 45


def test_fp16_with_half_inputs_and_outputs(tmp_path):
    module, x = shared(Products), noise(1, 20, 64)
    gsurg.apply(export(module), "fp16:keep_io=false", tmp_path / "out.pt2")
    program = torch.export.load(tmp_path / "out.pt2")
    assert not types_of(program, "_to_copy")
    assert snr(eager(module, x), eager(program.module(), x.astype("float16"))) > 55


def test_fp16_keeps_a_module():
    result = gsurg.apply(export(shared(Block)), "fp16:keep=head")
    assert types_of(result.model, "linear") == [torch.float16, torch.float32]
