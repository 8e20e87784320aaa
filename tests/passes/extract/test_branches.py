"""`extract` on modules inside a branch, and before a module."""

import numpy as np
import onnx
import pytest

import gsurg
from support import cases
from support.onnx_tools import model, noise, ops, run, snr


@pytest.fixture
def branches():
    source = cases.load("rate-branches").model
    for attribute in source.graph.node[2].attribute:
        attribute.g.node[0].name = f"/{attribute.name}/stft/Conv"
    return source


@pytest.mark.parametrize("options", ["scope=then_branch.stft", "scope=stft", "before=stft", "outputs=h"])
def test_it_says_that_it_is_inside_a_branch(options, branches):
    with pytest.raises(gsurg.CheckError, match=r"is inside a branch of the If node.*set-input:sr=VALUE"):
        gsurg.apply(branches, [f"extract:{options}"])


def test_the_advice_reaches_it(branches):
    assert ops(gsurg.apply(branches, ["set-input:sr=16000", "extract:scope=stft"]).model) == ["Conv"]


def test_all_up_to_the_end_of_a_module():
    text = """g (float[N] x) => (float[N] y) { a = Abs(x)  ["/stem/Sqrt"] b = Sqrt(a)  y = Neg(b) }"""
    result, x = gsurg.apply(model(text), ["extract:after=stem"]).model, noise(5)
    assert snr(np.sqrt(abs(x)), run(result, x=x)["b"]) > 120


def test_all_before_a_module():
    source = model("g (float[N] x) => (float[N] y) { a = Abs(x)  b = Sqrt(a)  c = Add(a, b)  y = Neg(c) }")
    source.graph.node[2].name, source.graph.node[0].name = "/head/Add", "/stem/Abs"
    result, x = gsurg.apply(source, ["extract:before=head"]).model, noise(5)
    onnx.checker.check_model(result)
    assert snr([abs(x), np.sqrt(abs(x))], list(run(result, x=x).values())) > 120
    with pytest.raises(gsurg.CheckError, match="nothing is computed before"):
        gsurg.apply(source, ["extract:before=stem"])
