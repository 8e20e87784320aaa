"""Targets for torch programs."""

from pathlib import Path

import numpy as np
import pytest
import torch

import gsurg
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.storage.scratch import Scratch
from gsurg.targets.target import Target
from support.onnx_tools import snr
from support.torch_tools import Lambda, runner

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("spec", "assumed"),
    [
        ("batch,4,T", {"batch": (1, 8), "T": (8, 1000)}),
        ("N,4,frames=20..", {"N": (1, 8), "frames": (20, 2500)}),
        ("1,4,Bins", {"Bins": (8, 1000)}),
        ("frames,batch_size", {"frames": (8, 1000), "batch_size": (1, 8)}),
    ],
)
def test_xnnpack_tells_a_batch_from_time_when_it_assumes_a_range(spec, assumed, tmp_path):
    gsurg.export(torch.nn.Tanh(), f"input=f32[{spec}]", tmp_path / "raw.pt2", verify=False)
    with Scratch() as scratch:
        assert Target("xnnpack").assumed_dims(load_program(tmp_path / "raw.pt2", scratch), {}) == assumed


def test_a_torch_vocoder_reaches_its_targets_by_name_alone(cli):
    window = torch.hann_window(16)
    module = Lambda(
        lambda _, x: torch.istft(
            x[:, :9].exp() * (x[:, 9:].cos() + 1j * x[:, 9:].sin()), 16, 4, window=window
        )
    )
    gsurg.export(module, "x=f32[1,18,T=8..]", "raw.pt2")
    checked = cli("check", "raw.pt2", "--target", "webgpu", "--json")
    assert checked.code == 1 and checked.json["passes"] == [
        "lower-istft",
        "split-complex",
        "optimize",
        "fit-webgpu",
    ]

    x = torch.randn(1, 18, 77, generator=torch.Generator().manual_seed(0))
    for target, output in (("tensorrt", "raw.out.onnx"), ("xnnpack", "raw.out.pte")):
        outcome = cli("apply", "raw.pt2", "--target", target)
        assert outcome.code == 0 and ("Took T=8..1000" in outcome.out) == (target == "xnnpack")
        assert snr(module(x).numpy(), np.asarray(runner(Path(output))(x)[0])) > 100
    assert cli("check", "raw.out.pte", "--target", "xnnpack", "--json").json["ran"]
