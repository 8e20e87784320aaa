"""`fp16`, `fp32` and `int4` on torch programs, through to ExecuTorch. Eager torch is the truth."""

import copy

import pytest
import torch
from executorch.runtime import Runtime
from torch import nn

import gsurg
from gsurg.surgery.errors import InputError
from support.onnx_tools import noise, snr


class Block(nn.Module):
    """Convolutions, a hand-written norm, a split and linear layers."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.up = nn.Conv1d(64, 64, 3, padding=1), nn.ConvTranspose1d(64, 64, 2, stride=2)
        self.gate, self.head = nn.Linear(64, 128), nn.Linear(64, 40)

    def forward(self, x):
        x = self.up(self.conv(x.transpose(1, 2)).relu()).transpose(1, 2)
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        first, second = self.gate(x).chunk(2, -1)
        return self.head(nn.functional.gelu(first) * second)


class Products(nn.Module):
    """Each way to write a product, a shared weight, a row of zeros, and a K that no block divides."""

    def __init__(self, **factors):
        super().__init__()
        self.factors = factors
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(64, 72), nn.Linear(72, 64, bias=False)
        self.shared, self.bias = nn.Parameter(torch.randn(64, 64) / 8), nn.Parameter(torch.randn(64) / 8)
        self.first.weight.data[5] = 0

    def forward(self, x):
        x = (self.second(self.first(x).relu()) @ self.shared.T).flip(1)
        return torch.addmm(self.bias, x[0], self.shared.t(), **self.factors)


def export(module, dtype=torch.float32):
    length = {1: torch.export.Dim("T", min=2, max=64)}
    example = torch.zeros(1, 9, 64, dtype=dtype)
    return torch.export.export(copy.deepcopy(module).to(dtype).eval(), (example,), dynamic_shapes=(length,))


def eager(module, x):
    return module(torch.from_numpy(x)).detach().float().numpy()


def in_executorch(path, x):
    method = Runtime.get().load_program(path).load_method("forward")
    return method.execute([torch.from_numpy(x)])[0].numpy().copy()


def types_of(program, *names):
    calls = (node for node in program.graph.nodes if any(name in str(node.target) for name in names))
    return [node.meta["val"].dtype for node in calls if node.op == "call_function"]


def kernels(path):
    from executorch.exir._serialize._program import deserialize_pte_binary

    return {
        each.name for each in deserialize_pte_binary(path.read_bytes()).program.execution_plan[0].operators
    }


def test_fp16_halves_the_products_and_keeps_the_variance(tmp_path):
    module, loud = Block(), 3000 * noise(1, 20, 64)
    gsurg.apply(export(module), "fp16", tmp_path / "out.pt2")
    program = torch.export.load(tmp_path / "out.pt2")
    assert types_of(program, "conv", "linear") == [torch.float16] * 4
    assert types_of(program, "pow", "mean", "rsqrt") == [torch.float32] * 3
    assert len(types_of(program, "_to_copy")) == 4
    assert snr(eager(module, loud), eager(program.module(), loud)) > 55


@pytest.mark.parametrize("kind", [Block, Products])
def test_fp16_reaches_xnnpack(kind, tmp_path):
    module, x = kind(), noise(1, 33, 64)
    gsurg.apply(export(module), "fp16", tmp_path / "out.pte")
    assert not {"aten::convolution", "aten::mm"} & kernels(tmp_path / "out.pte")
    assert snr(eager(module, x), in_executorch(tmp_path / "out.pte", x)) > 45


def test_fp16_with_half_inputs_and_outputs(tmp_path):
    module, x = Products(), noise(1, 20, 64)
    gsurg.apply(export(module), "fp16:keep_io=false", tmp_path / "out.pt2")
    program = torch.export.load(tmp_path / "out.pt2")
    assert not types_of(program, "_to_copy")
    assert snr(eager(module, x), eager(program.module(), x.astype("float16"))) > 55


def test_fp16_keeps_a_module():
    result = gsurg.apply(export(Block()), "fp16:keep=head")
    assert types_of(result.model, "linear") == [torch.float16, torch.float32]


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


@pytest.mark.parametrize(
    ("passes", "least"),
    [(["int4"], 15), (["int4:bits=8"], 33), (["fp16", "int4"], 15), (["int4", "fp16"], 15)],
)
def test_int4_reaches_xnnpack(passes, least, tmp_path):
    module, x = Products(beta=0.5, alpha=2), noise(1, 33, 64)
    report = gsurg.apply(export(module), passes, tmp_path / "out.pte").report
    assert next(stage for stage in report["stages"] if stage["name"] == "int4")["figures"]["matrices"] == 3
    assert not [name for name in kernels(tmp_path / "out.pte") if "mm" in name or "affine" in name]
    assert snr(eager(module, x), in_executorch(tmp_path / "out.pte", x)) > least


def test_int4_calibrates_and_lists_what_it_leaves(tmp_path):
    def signal(seed):
        return noise(1, 60, 6, seed=seed) @ noise(6, 64, seed=99) + noise(1, 60, 64, seed=seed) / 10

    module, x = Block(), signal(9)
    samples = [{"x": signal(seed)} for seed in range(5)]
    blind = gsurg.apply(export(module), "int4:method=search", inputs=samples)
    calibrated = gsurg.apply(export(module), "int4", tmp_path / "out.pt2", inputs=samples)
    assert [each["subject"] for each in calibrated.report["stages"][1]["declined"]] == [
        "conv1d",
        "conv_transpose1d",
    ]
    scores = [snr(eager(module, x), eager(each.model.module(), x)) for each in (blind, calibrated)]
    assert scores[1] > scores[0] + 2


def test_int4_meets_a_budget():
    module, x = Products(), noise(1, 33, 64)
    result = gsurg.apply(export(module), "int4:min_snr=22")
    assert result.report["stages"][1]["figures"]["at_8_bits"]
    assert snr(eager(module, x), eager(result.model.module(), x)) > 22


@pytest.mark.parametrize("option", ["symmetric=false", "block_size=16", "embeddings=true"])
def test_int4_refuses_what_xnnpack_cannot_run(option):
    with pytest.raises(InputError, match=f"no kernel for {option}"):
        gsurg.apply(export(Products()), f"int4:{option}")
