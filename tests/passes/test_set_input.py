"""`set-input`, against the original on the same value."""

import numpy as np
import onnx
import pytest

import gsurg
from support import cases
from support.onnx_tools import interface, model, noise, ops, run, snr

BRANCHES = cases.load("rate-branches").model
SCALED = model("g (float[B,T] x, float[3] scales, int64[B,T] mask) => (float[B,T] y) {"
               " s = ReduceProd(scales)  m = Cast<to=1>(mask)  a = Mul(x, s)  y = Mul(a, m) }")  # fmt: skip


def test_no_dead_branch_is_left_although_it_is_invalid_at_the_new_size():
    result = gsurg.apply(BRANCHES, ["set-input:sr=16000", "set-shape:wave=[1,8]", "optimize"])
    assert result.report["verified"] and not result.report["not_reached"]
    assert "If" not in ops(result.model) and interface(result.model)[0] == {"wave": [1, 8]}
    assert "short" not in [each.name for each in result.model.graph.initializer]
    wave = noise(1, 8)
    assert snr(run(BRANCHES, wave=wave, sr=np.array(16000))["y"], run(result.model, wave=wave)["y"]) > 120


def test_the_other_order_says_what_must_come_first():
    with pytest.raises(gsurg.CheckError, match=r"does not allow this size.*first, with --pass set-input:sr="):
        gsurg.apply(BRANCHES, ["set-shape:wave=[1,8]", "set-input:sr=16000"])


@pytest.mark.parametrize("before", [[], ["rename:sr=rate"]], ids=["first", "after a rename"])
def test_the_other_branch(before):
    name = "rate" if before else "sr"
    result, wave = gsurg.apply(BRANCHES, [*before, f"set-input:{name}=8000"]), noise(2, 4)
    assert snr(run(BRANCHES, wave=wave, sr=np.array(8000))["y"], run(result.model, wave=wave)["y"]) > 120


def test_callers_may_pass_the_value_or_leave_it_out_but_not_change_it(tmp_path):
    gsurg.apply(BRANCHES, ["set-input:sr=16000"], tmp_path / "m.onnx")
    loaded, wave = gsurg.load(tmp_path / "m.onnx"), noise(1, 8)
    assert np.array_equal(loaded({"wave": wave})["y"], loaded({"wave": wave, "sr": 16000})["y"])
    with pytest.raises(gsurg.InputError, match="another value of 'sr'"):
        loaded({"wave": wave, "sr": 8000})


def test_a_list_a_file_and_a_number_that_fills_a_dynamic_shape(cli):
    onnx.save(SCALED, "m.onnx")
    np.save("scales.npy", np.float32([0.5, 2, 3]))
    for scales in ("[0.5,2,3]", "scales.npy"):
        assert (
            cli("apply", "m.onnx", "--pass", f"set-input:scales={scales},mask=2", "-o", "out.onnx").code == 0
        )
        np.testing.assert_allclose(run("out.onnx", x=(x := noise(3, 7)))["y"], 6 * x, rtol=1e-6)
    assert cli("diff", "m.onnx", "out.onnx").code == 0


def test_an_input_with_a_default():
    source = model("g (float[N] x, float gain) => (float[N] y) { y = Mul(x, gain) }", gain=1.0)
    result = gsurg.apply(source, ["set-input:gain=3"]).model
    assert list(interface(result)[0]) == ["x"] and run(result, x=np.float32([2]))["y"] == 6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("scale=1", "no input 'scale'. Did you mean 'scales'"),
        ("scales=[1,2]", r"does not fit float32\[3\]"),
        ("mask=0.5", "does not fit int64"),
        ("mask=one", "does not fit int64"),
        ("scales=gone.npy", "cannot read gone.npy"),
        ("x=1,scales=1,mask=1", "no input left"),
        ("", "needs an input and its value"),
    ],
)
def test_bad_values(options, cause):
    with pytest.raises(gsurg.InputError, match=cause):
        gsurg.apply(SCALED, [f"set-input:{options}"])


@pytest.mark.slow
def test_a_torch_program():
    import torch

    from support.torch_tools import Lambda

    module = Lambda(lambda m, x, speaker: x + m.table(speaker), table=torch.nn.Embedding(5, 4))
    program = gsurg.export(module, ["x=f32[B=1..8,4]", "speaker=i64[B]"], passes="set-input:speaker=3").model
    x = torch.from_numpy(noise(6, 4))
    assert torch.equal(program.module()(x), module(x, torch.full([6], 3)))
