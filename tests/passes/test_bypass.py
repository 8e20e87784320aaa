import numpy as np
import pytest

import gsurg
from support.onnx_tools import model, noise, ops, run

X = noise(3, 4)


def chain(middle, **weights):
    return model(f"g (float[B,4] x) => (float[B,4] y) {{ t = Tanh(x)  {middle} }}", **weights)


@pytest.mark.parametrize(
    ("middle", "spelling", "left"),
    [
        ("[guard] c = Clip(t, low)  y = Identity(c)", "guard", ["Tanh", "Identity"]),
        ("[guard] y = Max(low, t)", "guard", ["Tanh", "Identity"]),
        ("z = Mul(x, tiny)  [sum] y = Add(z, t)", "nodes=sum,input=1", ["Tanh", "Identity"]),
    ],
    ids=["inside", "at the output, behind a constant", "a chosen input"],
)
def test_the_readers_get_the_nodes_input(middle, spelling, left):
    result = gsurg.apply(chain(middle, low=-2.0, tiny=1e-4), f"bypass:{spelling}").model
    assert ops(result) == left
    np.testing.assert_allclose(run(result, x=X)["y"], np.tanh(X), atol=1e-6)


def test_the_last_line_says_that_a_guard_was_not_tried_on_loud_input():
    source = model("g (float[N] x) => (float[N] y) { c = Min(x, most)  y = Neg(c) }", most=100.0)
    assert "Not reached: loud and quiet input" in gsurg.apply(source, "bypass:Min").report["summary"]


def test_a_node_that_matters_fails_the_check_unless_that_is_allowed():
    source = chain("[half] y = Mul(t, k)", k=0.8)
    with pytest.raises(gsurg.CheckError, match=r"12\.0 dB"):
        gsurg.apply(source, "bypass:half")
    assert ops(gsurg.apply(source, "bypass:half,min_snr=10").model) == ["Tanh", "Identity"]


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        ("[it] i = Cast<to=7>(t)  y = Cast<to=1>(i)", "the type or the shape"),
        ("[it] c = Concat<axis=1>(t, t)  y, z = Split<axis=1, num_outputs=2>(c)", "the type or the shape"),
        ("[it] a, b = Split<axis=1, num_outputs=2>(t)  y = Concat<axis=1>(b, a)", "several results"),
    ],
)
def test_near_misses(middle, cause):
    with pytest.raises(gsurg.CheckError, match=cause):
        gsurg.apply(chain(middle), "bypass:it")


@pytest.mark.parametrize(("spelling", "cause"), [("", "needs the nodes"), (":it,input=3", "no input 3")])
def test_bad_options(spelling, cause):
    with pytest.raises(gsurg.InputError, match=cause):
        gsurg.apply(chain("[it] y = Neg(t)"), f"bypass{spelling}")
