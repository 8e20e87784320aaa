"""`same-padding` on torch programs and their exports."""

import pytest
import torch
from torch import nn

import gsurg
from gsurg.testing import check_pass
from support import torch_heads
from support.onnx_tools import ops, snr

pytestmark = pytest.mark.slow


def stack(mode):
    torch.manual_seed(0)
    layers = [
        nn.Conv1d(4, 4, kernel, padding="same", dilation=d, padding_mode=mode)
        for kernel, d in ((4, 1), (3, 3), (1, 1))
    ]
    return nn.Sequential(nn.ConstantPad1d((2, 1), 0.0), nn.Conv1d(4, 4, 3), *layers).eval()


@pytest.mark.parametrize("style", ["raw", "optimized", "legacy"])
def test_exports_keep_only_the_pads_that_reflect(style, tmp_path):
    source = torch_heads.export(stack("reflect"), torch.randn(2, 4, 20), tmp_path / "in.onnx", style)
    assert ops(check_pass("same-padding", source, changes=None).model) == [
        "Conv",
        "Pad",
        "Conv",
        "Pad",
        "Conv",
        "Conv",
    ]


def undelegated(report):
    return next(stage["figures"] for stage in report["stages"] if stage["name"] == "to-pte")


@pytest.mark.parametrize(
    ("mode", "first"),
    [
        *((mode, []) for mode in ("zeros", "reflect", "replicate", "circular")),
        ("reflect", ["to-edge"]),
        ("replicate", ["to-edge"]),
    ],
)
def test_torch_programs_stay_inside_xnnpack(mode, first, tmp_path):
    program = torch.export.export(stack(mode), (torch.randn(1, 4, 20),))
    report = gsurg.apply(program, [*first, "same-padding"], tmp_path / "out.pte").report
    assert report["verified"] and undelegated(report)["undelegated"] == {}


def test_a_dynamic_program_keeps_its_length(tmp_path):
    module = stack("zeros")
    program = torch.export.export(
        module, (torch.randn(1, 4, 20),), dynamic_shapes=({2: torch.export.Dim("T", min=8, max=99)},)
    )
    result = gsurg.apply(program, ["same-padding"]).model
    x = torch.randn(1, 4, 57)
    assert (
        "same" not in str(result.graph)
        and snr(module(x).detach().numpy(), result.module()(x).detach().numpy()) > 120
    )


@pytest.mark.long
def test_ecapa_needs_few_partitions(tmp_path):
    from transformers.models.qwen2_5_omni import Qwen2_5OmniDiTConfig
    from transformers.models.qwen2_5_omni.modeling_qwen2_5_omni import ECAPA_TimeDelayNet

    torch.manual_seed(0)
    sizes = {
        "enc_channels": [32, 32, 32, 32, 96],
        "enc_attention_channels": 8,
        "enc_se_channels": 8,
        "enc_res2net_scale": 4,
    }
    module = ECAPA_TimeDelayNet(Qwen2_5OmniDiTConfig(mel_dim=16, enc_dim=24, **sizes)).eval()
    program = torch.export.export(module, (torch.randn(1, 40, 16),))
    report = gsurg.apply(program, ["same-padding", "fit-xnnpack"], tmp_path / "out.pte").report
    assert report["verified"] and undelegated(report)["partitions"] <= 4


def test_fold_runs_on_the_edge_ir(tmp_path):
    program = torch.export.export(stack("reflect"), (torch.randn(1, 4, 20),))
    before, folded = gsurg.apply(program, ["to-edge", "fold"], tmp_path / "out.pte").report["stages"][1:3]
    assert folded["level"] == "edge" and folded["nodes"] < before["nodes"]
