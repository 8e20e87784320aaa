"""The last line and the report say what was shown, and what was not."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import gsurg
from support.onnx_tools import VOC, model, noise, two_layers
from support.tampering import replaced_by, scaled


def last_line(outcome):
    return outcome.out.splitlines()[-1]


def test_a_run_that_changed_nothing_says_that(cli):
    onnx.save(two_layers(), "m.onnx")
    outcome = cli("apply", "m.onnx", "--pass", "optimize")
    assert (
        outcome.code == 0
        and last_line(outcome).startswith("Nothing changed")
        and "Verified" not in outcome.out
    )
    report = cli("apply", "m.onnx", "--pass", "optimize", "--json").json
    assert (report["outcome"], report["verified"], report["summary"]) == (
        "unchanged",
        False,
        last_line(outcome),
    )


def test_a_heavy_loss_is_not_called_verified():
    report = gsurg.apply(two_layers(), [replaced_by(scaled(two_layers(), "b", 1.5), min_snr=3)]).report
    assert (
        report["ok"]
        and not report["verified"]
        and report["summary"].startswith("Heavy loss: the result is at 6.0 dB")
    )


@pytest.mark.slow
def test_a_run_that_compared_shapes_alone_says_that(tmp_path):
    import torch

    from support.torch_tools import Lambda, program_of

    program = program_of(Lambda(lambda _, x: x / (torch.randn(2, 4) - torch.randn(2, 4))), torch.ones(2, 4))
    report = gsurg.apply(program, [], tmp_path / "m.pte").report
    assert not report["verified"] and report["summary"].startswith("Only shapes were compared")


def test_amplified_rounding_is_in_the_last_line():
    def build(factors):
        return model(
            f"g (float[1,N] x) => (float[1,N] y) {{ {factors}  y = Sin(c) }}", p=0.7, q=3e4, pq=2.1e4
        )

    report = gsurg.apply(build("a = Mul(x, p)  c = Mul(a, q)"), [replaced_by(build("c = Mul(x, pq)"))]).report
    assert report["verified"] and report["amplifies_rounding"] and "amplifies rounding" in report["summary"]


def test_a_changed_branch_that_cannot_be_reached_is_named():
    """The else branch fits only an input of 1,237 elements, which is also the only one that takes it."""

    def build(other):
        return model(
            f"""g (float[N] x) => (float[M] y) {{ h = Tanh(x)  m = ReduceMax<keepdims=0>(h)  c = Less(m, two)
                y = If(c) <then_branch = a () => (float[M] p) {{ p = Abs(x) }},
                           else_branch = b () => (float[M] q) {{ r = Reshape(x, odd)  q = {other}(r) }}> }}""",
            two=2.0,
            odd=[1237],
        )

    report = gsurg.apply(build("Neg"), [replaced_by(build("Relu"))]).report
    assert report["not_reached"] == [
        {"what": "the else branch of the If node", "how": "give --inputs on which 'c' is False"}
    ]
    assert "Not reached: the else branch of the If node (give --inputs" in report["summary"]


def test_a_bound_outside_the_asked_range_is_named():
    text = "g (float[1,4,T] x) => (float[1,4,U] y) {{ y = {} }}"
    after = model(text.format("Slice(x, a, b, c)"), a=[0], b=[100], c=[2])
    report = gsurg.apply(model(text.format("Identity(x)")), [replaced_by(after)], dims={"T": (8, 50)}).report
    assert "the size 100 in the Slice node (widen --dim T to" in report["summary"]


def test_a_silent_clip_is_named_and_made_up_samples_decide():
    report = gsurg.apply(two_layers(), "fp16", inputs={"x": np.zeros((1, 64), np.float32)}).report
    assert report["made_up"] and "silent" in report["stages"][0]["notes"][0]


def test_a_pass_with_new_inputs_is_checked_on_the_given_ones():
    def part(threshold):
        return model(
            """g (float[B,64] r) => (float[B,64] y) {
                odd = Equal(r, rare)  s = Where(odd, zero, r)  y = MatMul(s, b) }""",
            b=noise(64, 64, seed=2),
            rare=threshold,
            zero=0.0,
        )

    given = {"r": np.full((2, 64), 12345678, np.float32)}
    right, wrong = (
        replaced_by(part(each), promise="interface", new_inputs=True) for each in (0.0, 12345678.0)
    )
    report = gsurg.apply(two_layers(), [right], inputs=given).report
    assert (report["samples"], report["made_up"], report["verified"]) == (["inputs #1"], False, True)
    with pytest.raises(gsurg.CheckError, match="inputs #1"):
        gsurg.apply(two_layers(), [wrong], inputs=given)


def test_given_inputs_that_the_old_graph_cannot_take_are_not_claimed():
    def build(size, op):
        return model(f"g (float[{size}] x) => (float[{size}] y) {{ y = {op} }}", minus=-1.0)

    freed = replaced_by(build("N", "Mul(x, minus)"), promise="interface", new_inputs=True)
    report = gsurg.apply(build(4, "Neg(x)"), [freed], inputs={"x": noise(9)}).report
    assert report["made_up"] and "Not reached: the given inputs" in report["summary"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_file_agrees_with_its_copy_that_has_no_meta_file(cli, order):
    gsurg.apply(VOC, "strip-istft", "stripped.onnx", verify=False)
    shutil.copy("stripped.onnx", "copy.onnx")
    assert cli("diff", *["stripped.onnx", "copy.onnx"][::order]).code == 0
    assert cli("diff", *["stripped.onnx", VOC][::order]).code == 0
    onnx.save(scaled(onnx.load("copy.onnx"), "backbone.2.mix_time.weight"), Path("copy.onnx"))
    assert cli("diff", *["stripped.onnx", "copy.onnx"][::order]).code == 1
