"""`gsurg.diff`, `gsurg.check` and `gsurg.info` give what `--json` prints."""

import onnx
import pytest

import gsurg
from support.onnx_tools import VOC, noise, two_layers
from support.tampering import saved, scaled


def test_each_equals_its_command(cli, tmp_path):
    a, b = saved(tmp_path, a=two_layers(), b=scaled(two_layers(), "a"))
    assert gsurg.diff(a, b, blame=True) == cli("diff", a, b, "--blame", "--json").json
    assert gsurg.check(VOC, "tensorrt") == cli("check", VOC, "--target", "tensorrt", "--json").json
    assert gsurg.info(VOC) == cli("info", VOC, "--json").json


def test_models_and_inputs_in_memory():
    found = gsurg.diff(two_layers(), scaled(two_layers(), "b", 1.01), {"x": noise(2, 64)})
    assert (
        not found["agree"]
        and found["outputs"][0]["snr"] == pytest.approx(40, abs=0.1)
        and "blame" not in found
    )
    checked = gsurg.check(onnx.load(VOC), "tensorrt")
    assert not checked["ok"] and "lower-istft" in checked["passes"] and checked["model"] is None
    assert gsurg.info(onnx.load(VOC))["inputs"] == gsurg.info(VOC)["inputs"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gsurg.diff(VOC, "missing.onnx"), "missing.onnx"),
        (lambda: gsurg.check(VOC, "webgl"), "webgpu"),
        (lambda: gsurg.info(3), "expected a path"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(gsurg.InputError, match=cause):
        call()


def test_a_torch_program_in_memory_is_trusted_and_a_file_beside_it_is_not(tmp_path):
    import torch

    from support import torch_tools

    library = torch.library.Library("queries", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CompositeExplicitAutograd")
    custom, plain = (
        torch_tools.program_of(torch_tools.Lambda(function), torch.zeros(2))
        for function in (lambda m, x: torch.ops.queries.twice(x), lambda m, x: x * 2)
    )
    assert gsurg.diff(custom, torch_tools.saved(plain, tmp_path / "plain.pt2"))["agree"]
    with pytest.raises(gsurg.InputError, match=r"custom\.pt2 holds a call"):
        gsurg.diff(plain, torch_tools.saved(custom, tmp_path / "custom.pt2"))
