"""Wrong passes are caught and traced, and right ones are not accused."""

import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import gsurg
from gsurg.surgery.verify.metrics import compare
from support.onnx_tools import VOC, model, noise, two_layers

WRONG = """
import onnx_ir as ir

def louder(model):
    weight = model.graph.initializers["backbone.2.mix_time.weight"]
    weight.const_value = ir.tensor(weight.const_value.numpy() * 1.02)
"""


def node_of(model, op_type):
    return next(node for node in model.graph if node.op_type == op_type)


def bypass(op_type):
    def remove(model):
        node = node_of(model, op_type)
        node.outputs[0].replace_all_uses_with(node.inputs[0])
        model.graph.remove(node, safe=True)

    return remove


def test_a_wrong_pass_is_named_with_its_first_diverging_value(cli):
    Path("wrong.py").write_text(WRONG)
    Path("out.onnx").write_bytes(b"the earlier output")
    outcome = cli(
        "apply", VOC, "--pass", "wrong.py:louder", "--pass", "strip-istft", "-o", "out.onnx", "--json"
    )
    [culprit] = [node for node in onnx.load(VOC).graph.node if "backbone.2.mix_time.weight" in node.input]

    assert outcome.code == 1 and Path("out.onnx").read_bytes() == b"the earlier output"
    for fact in (
        "wrong.py:louder failed",
        repr(culprit.output[0]),
        culprit.name,
        "module backbone.2.mix_time",
    ):
        assert fact in outcome.err
    error = outcome.json["error"]
    assert (error["first_divergence"]["value"], error["first_divergence"]["node"]) == (
        culprit.output[0],
        culprit.name,
    )
    assert json.loads(Path("out.run/report.json").read_text())["error"] == error

    again = cli(*shlex.split(error["reproduce"])[1:], "--json")
    assert again.code == 1 and again.json["error"]["first_divergence"]["value"] == culprit.output[0]


def test_the_command_to_reproduce_keeps_trust(cli):
    Path("wrong.py").write_text(WRONG)
    outcome = cli("apply", VOC, "--pass", "wrong.py:louder", "-o", "out.onnx", "--trust-pt2", "--json")
    assert "--trust-pt2" in shlex.split(outcome.json["error"]["reproduce"])


def test_no_verify_says_so(cli):
    Path("wrong.py").write_text(WRONG)
    outcome = cli("apply", VOC, "--pass", "wrong.py:louder", "-o", "out.onnx", "--no-verify")
    assert outcome.code == 0 and "Not verified" in outcome.out
    assert json.loads(Path("out.run/report.json").read_text())["verified"] is False


SUBTLE = {
    "an epsilon that only silence needs": (
        model("g (float[N] x) => (float[N] y) { a = Abs(x)  t = Add(a, e)  y = Log(t) }", e=1e-9),
        "Add",
    ),
    "a gain that cosine misses": (
        model("g (float[N] x) => (float[N] y) { t = Mul(x, k)  y = Neg(t) }", k=1.001),
        "Mul",
    ),
    "a slice that only long inputs reach": (
        model(
            "g (float[1,4,T] x) => (float[1,4,U] y) { t = Slice(x, a, b, c)  y = Neg(t) }",
            a=[0],
            b=[15],
            c=[2],
        ),
        "Slice",
    ),
    "a broadcast from 1": (
        model("g (float[B,3] x) => (float[C,3] y) { t = Expand(x, s)  y = Neg(t) }", s=[3, 1]),
        "Expand",
    ),
    "an input with a default": (
        model("g (float[4] x, float[1] k) => (float[4] y) { t = Mul(x, k)  y = Neg(t) }", k=[1.0]),
        "Mul",
    ),
    "noise": (
        model(
            "g (float[9] x) => (float[9] y) { r = RandomNormalLike<scale=0.01>(x)  t = Add(x, r)  y = Neg(t) }"
        ),
        "Add",
    ),
}


@pytest.mark.parametrize("fault", SUBTLE)
def test_subtle_faults_are_caught(fault):
    source, op_type = SUBTLE[fault]
    with pytest.raises(gsurg.CheckError, match="remove failed"):
        gsurg.apply(source, [bypass(op_type)])


@pytest.mark.parametrize(
    "random", ["RandomNormalLike(x)", "RandomUniformLike(x)", "RandomNormal<shape=[1]>()", "Bernoulli(s)"]
)
def test_both_sides_get_the_same_noise(random, tmp_path):
    source = model(
        f"g (float[N] x) => (float[N] y) {{ s = Sigmoid(x)  r = {random}  i = Identity(r)  y = Add(x, i) }}"
    )

    def rename_the_noise(model):
        node_of(model, "Identity").inputs[0].name = "other"

    report = gsurg.apply(source, [rename_the_noise, bypass("Identity")], tmp_path / "out.onnx").report
    assert [stage["numerics"]["original"]["max_error"] for stage in report["stages"][1:]] == [0, 0, 0]
    assert random.split("(")[0].split("<")[0] in {
        node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node
    }


def test_noise_has_the_type_of_its_input_before_cast_like():
    source = model(
        "g (double[N] x) => (double[N] y) { r = RandomNormalLike(x)  i = Identity(r)  y = Add(x, i) }", 13
    )
    assert gsurg.apply(source, [bypass("Identity")]).report["verified"]


def test_the_file_of_a_stage_that_fails_is_not_left_behind(tmp_path):
    (output := tmp_path / "out.onnx").write_bytes(b"earlier")
    with pytest.raises(gsurg.CheckError):
        gsurg.apply(chaotic(), [merge_factors(1e-3)], output)
    assert output.read_bytes() == b"earlier"
    assert {each.name for each in tmp_path.iterdir()} == {"out.onnx", "out.run"}


def chaotic():
    return model(
        "g (float[1,N] x) => (float[1,N] y) { a = Mul(x, p)  b = Mul(a, q)  c = Mul(b, big)  y = Sin(c) }",
        p=0.7,
        q=1.3,
        big=3e4,
    )


def merge_factors(error):
    def merge(model):
        model.graph.initializers["q"].const_value = ir.tensor(np.float32(0.7 * 1.3 * (1 + error)))
        bypass("Mul")(model)

    return merge


def test_amplified_rounding_is_accepted_region_by_region(tmp_path):
    stage = gsurg.apply(chaotic(), [merge_factors(0)], tmp_path / "out.onnx").report["stages"][1]
    numerics = stage["numerics"]
    assert numerics["previous"]["snr"] < 70 and numerics["floor_snr"] < 70 and numerics["spectrogram_snr"]
    assert "amplifies rounding" in stage["notes"][0]


def test_a_low_floor_does_not_excuse_a_wrong_region():
    with pytest.raises(gsurg.CheckError, match="First diverging value: 'b'"):
        gsurg.apply(chaotic(), [merge_factors(1e-3)])


def test_a_budget_allows_its_loss_and_no_more():
    def lossy(model, context, allowed: float):
        weight = model.graph.initializers["b"]
        weight.const_value = ir.tensor(weight.const_value.numpy() * 1.01)
        context.budget(allowed)

    def apply(allowed):
        declared = gsurg.Pass(
            "lossy", "", {"onnx": lambda model, context: lossy(model, context, allowed)}, promise="budget"
        )
        return gsurg.apply(two_layers(), [declared]).report

    assert apply(35)["stages"][1]["numerics"]["previous"]["snr"] == pytest.approx(40, abs=0.01)
    with pytest.raises(gsurg.CheckError, match=r"40\.0 dB"):
        apply(45)


def pin_the_batch(model):
    model.graph.inputs[0].shape = ir.Shape([1, 64])


def rename_the_output(model):
    model.graph.outputs[0].name = "z"


def use_an_unknown_operator(model):
    node_of(model, "Relu").op_type = "Rectify"


def crash(model):
    raise ZeroDivisionError("oops")


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (pin_the_batch, r"is now float32\[1,64\]"),
        (rename_the_output, "outputs were"),
        (use_an_unknown_operator, "not a valid model"),
        (crash, "ZeroDivisionError: oops"),
    ],
)
def test_the_contract_is_checked_even_without_samples(function, message, verify):
    with pytest.raises(gsurg.CheckError, match=f"{function.__name__} failed: .*{message}"):
        gsurg.apply(two_layers(), [function], verify=verify)


def test_a_fault_inside_a_branch_is_traced_to_the_branch():
    source = model("""g (float[N] x, bool c) => (float[N] y) {
        t = If(c) <then_branch = a () => (float[N] p) { p = Abs(x) }, else_branch = b () => (float[N] q) { q = Neg(x) }>
        y = Exp(t) }""")

    def spoil(model):
        next(node for node in model.graph.all_nodes() if node.op_type == "Neg").op_type = "Relu"

    with pytest.raises(gsurg.CheckError, match="First diverging value: 't'"):
        gsurg.apply(source, [spoil])


def test_the_reference_evaluator_stands_in_for_onnxruntime():
    text = """g (float[1,2,T] x) => (float[1,2,T] y) {
        t = Identity(x)  y = Conv<auto_pad="SAME_UPPER", dilations=[2]>(t, w) }"""
    report = gsurg.apply(model(text, w=noise(2, 2, 3)), [bypass("Identity")], dims={"T": (5, 30)}).report
    assert report["verified"] and report["runtime"] == "onnx.reference"


def test_a_result_may_not_lose_onnxruntime():
    def dilate(model):
        conv = node_of(model, "Conv")
        conv.attributes["auto_pad"], conv.attributes["dilations"] = (
            ir.AttrString("auto_pad", "SAME_UPPER"),
            ir.AttrInt64s("dilations", [2]),
        )

    with pytest.raises(gsurg.CheckError, match="does not run"):
        gsurg.apply(
            model("g (float[1,2,9] x) => (float[1,2,9] y) { y = Conv(x, w) }", w=noise(2, 2, 1)), [dilate]
        )


def test_metrics():
    reference = np.float32([3, 4])
    found = compare("y", "", reference, np.float32([3, 4.5]))
    assert (found.snr, found.max_error, found.mean_error) == (pytest.approx(20), 0.5, 0.25)
    assert found.cosine == pytest.approx(27 / 5 / 29.25**0.5)


@pytest.mark.parametrize(
    ("reference", "result", "holds"),
    [
        ([np.nan, 1], [np.nan, 1 + 1e-7], True),
        ([np.inf, 1], [-np.inf, 1], False),
        ([1, 1], [np.nan, 1], False),
        ([-3e38, 1], [-3e38, 2], False),
        ([0, 0], [0, 1e-9], False),
        ([1, 1], [[1, 1]], False),
        (np.ones(10**6), np.r_[1.02, np.ones(10**6 - 1)], False),
    ],
)
def test_what_counts_as_rounding(reference, result, holds):
    assert compare("y", "", np.float32(reference), np.float32(result)).holds() == holds


@pytest.mark.slow
def test_a_deep_floor_does_not_excuse_a_wrong_pte(tmp_path):
    """XNNPACK takes a half-precision addmm and drops its factors."""
    import torch

    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(32, 32).half()

        def forward(self, x):
            return torch.addmm(self.linear.bias, x.half(), self.linear.weight, beta=0.5, alpha=2).float()

    with pytest.raises(gsurg.CheckError, match="to-pte failed"):
        gsurg.apply(torch.export.export(Scaled(), (torch.randn(4, 32),)), [], tmp_path / "out.pte")
