"""An export is held to eager torch on both sides of each guard that tracing recorded."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import gsurg
from support.torch_tools import Lambda

pytestmark = pytest.mark.slow


def padded_to_frames(_, x):
    if x.shape[-1] % 320:
        x = functional.pad(x, (0, 320 - x.shape[-1] % 320)) / 2
    return functional.avg_pool1d(x, 320)


WRONG = {
    "a remainder": padded_to_frames,
    "one length in the whole range": lambda _, x: x * 2 if x.shape[-1] == 16000 else x * 3,
    "a rare remainder": lambda _, x: -x if x.shape[-1] % 1000 == 999 else x + 1,
}


@pytest.mark.parametrize("name", WRONG)
def test_a_branch_on_a_size_is_no_verified_export(name):
    with pytest.raises(gsurg.CheckError, match="the captured graph is not the module"):
        gsurg.export(Lambda(WRONG[name]), "x=f32[1,1,T=400..64000]")


@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x[..., 1:] if x.shape[-1] % 4 == 2 else x + 1,
        lambda _, x: x[..., :50000] if x.shape[-1] > 50000 else x + 1,
        lambda _, x: x / x.abs().max() if x.abs().max() > 20 else x + 1,
    ],
    ids=["a remainder", "the top of the range", "a loud value"],
)
def test_the_legacy_exporter_records_no_guard_and_is_caught_all_the_same(function):
    with pytest.raises(gsurg.CheckError, match="the captured graph is not the module"):
        gsurg.export(Lambda(function), "x=f32[1,1,T=400..64000]", exporter="legacy")


def test_a_branch_whose_sides_agree_is_accepted():
    module = Lambda(lambda _, x: x + x if x.shape[-1] % 2 else 2 * x)
    report = gsurg.export(module, "x=f32[1,1,T=400..64000]").report
    assert report["verified"] and "noise, T=64000" in report["further_samples"]


def test_a_pte_meets_eager_torch_at_the_ends_of_its_range(tmp_path):
    gsurg.export(Lambda(lambda _, x: x.relu()), "x=f32[1,4,T=8..1000]", tmp_path / "raw.pt2")
    assert not gsurg.apply(tmp_path / "raw.pt2", [], tmp_path / "m.pte").report["not_reached"]

    with np.load(tmp_path / "raw.pt2.samples.npz") as file:
        arrays = dict(file)
    [top] = [name for name, each in arrays.items() if "outputs" in name and each.shape == (1, 4, 1000)]
    np.savez(tmp_path / "raw.pt2.samples.npz", **arrays | {top: arrays[top] + 1})
    with pytest.raises(gsurg.CheckError, match="T=1000"):
        gsurg.apply(tmp_path / "raw.pt2", [], tmp_path / "m.pte")


def test_a_range_that_eager_torch_never_saw_is_named(tmp_path):
    gsurg.export(Lambda(lambda _, x: torch.tanh(x)), "x=f32[1,4,T]", tmp_path / "raw.pt2")
    report = gsurg.apply(tmp_path / "raw.pt2", [], tmp_path / "m.pte", dims={"T": (8, 9000)}).report
    assert "eager torch at T=9000" in report["summary"]
