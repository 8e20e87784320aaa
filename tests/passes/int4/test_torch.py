"""`int4` on torch programs. Eager torch is the truth."""

import pytest
import torch

import gsurg
from gsurg.surgery.errors import InputError
from support.onnx_tools import noise, snr
from support.precision_modules import Block, Products, eager, export, in_executorch, kernels, shared
from support.torch_tools import Lambda, program_of, stage

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("passes", "least"),
    [
        (["int4"], 15),
        (["int4:bits=8"], 33),
        (["fp16", "int4"], 15),
        pytest.param(["int4", "fp16"], 15, marks=pytest.mark.long),
    ],
)
def test_int4_reaches_xnnpack(passes, least, tmp_path):
    module, x = shared(Products, beta=0.5, alpha=2), noise(1, 33, 64)
    report = gsurg.apply(export(module), passes, tmp_path / "out.pte").report
    assert next(each for each in report["stages"] if each["name"] == "int4")["figures"]["matrices"] == 3
    assert not [name for name in kernels(tmp_path / "out.pte") if "mm" in name or "affine" in name]
    assert snr(eager(module, x), in_executorch(tmp_path / "out.pte", x)) > least


def test_int4_calibrates_and_lists_what_it_leaves(tmp_path):
    def signal(seed):
        return noise(1, 60, 6, seed=seed) @ noise(6, 64, seed=99) + noise(1, 60, 64, seed=seed) / 10

    module, x = shared(Block), signal(9)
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
    module, x = shared(Products), noise(1, 33, 64)
    result = gsurg.apply(export(module), "int4:min_snr=22")
    assert result.report["stages"][1]["figures"]["at_8_bits"]
    assert snr(eager(module, x), eager(result.model.module(), x)) > 22


@pytest.mark.parametrize("option", ["symmetric=false", "block_size=16", "embeddings=true"])
def test_int4_refuses_what_xnnpack_cannot_run(option):
    with pytest.raises(InputError, match=f"no kernel for {option}"):
        gsurg.apply(export(shared(Products)), f"int4:{option}")


def test_int4_looks_through_a_transpose_but_not_through_a_cast_to_integers():
    weight, x = torch.from_numpy(3 * noise(64, 64)), noise(4, 64)
    module = Lambda(lambda m, x: x @ m.a.mT + x @ m.b.int().float(), a=weight, b=weight.clone())
    result = gsurg.apply(program_of(module, torch.from_numpy(x)), "int4:bits=8", verify=False)
    assert [each["subject"] for each in stage(result, "int4")["declined"]] == ["matmul_1"]
    assert snr(eager(module, x), eager(result.model.module(), x)) > 33
