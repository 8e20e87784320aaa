"""Legal graphs of unusual build, which optimizers tend to break."""

import numpy as np
import pytest

from gsurg.testing import check_pass
from support.old_runtime import IS_CURRENT
from support.onnx_tools import model, noise

W = noise(32, 32)
GRAPHS = {
    "a weight that is an output": (
        "(float[32] x) => (float[32,32] w, float[32] y) { i = Identity(w)  y = MatMul(x, i) }",
        {"w": W},
    ),
    "a folded weight that is an output too": (
        "(float[32] x) => (float[32,32] t, float[32] y) { t = Transpose(w)  y = MatMul(x, t) }",
        {"w": W},
    ),
    "an alias of a weight as an output": (
        "(float[32] x) => (float[32,32] t, float[32] y) { t = Identity(w)  y = MatMul(x, w) }",
        {"w": W},
    ),
    "an input that is an output": ("(float[N] x) => (float[N] x, float[N] y) { a = Neg(x)  y = Neg(a) }", {}),
    "one output listed twice": (
        "(float[N] x) => (float[N] y, float[N] y) { a = Relu(x)  y = Identity(a) }",
        {},
    ),
    "an unused input": ("(float[N] x, float[N] z) => (float[N] y) { a = Exp(z)  y = Relu(x) }", {}),
    "two equal constant outputs": (
        "(float[2,3] x) => (int64[2] a, int64[2] b) { a = Shape(x)  b = Shape(x) }",
        {},
    ),
    "a dropout's mask": ("(float[N] x) => (float[N] y, bool[N] m) { y, m = Dropout(x) }", {}),
    "outputs left unnamed": (
        """(float[T,1,2] x) => (float[1,1,2] y) {
            "", a = RNN<hidden_size=2>(x, w, w)  b, "" = RNN<hidden_size=2>(x, w, w)
            s = ReduceSum(b)  y = Add(a, s) }""",
        {"w": noise(1, 2, 2)},
    ),
    "equal bytes of other types and shapes": (
        "(float[2,2] x) => (float[2,2] y) { f = Cast<to=1>(i)  p = Add(x, a)  q = Mul(p, b)  y = Sub(q, f) }",
        {"a": np.float32([[1, 2]]), "b": np.float32([[1], [2]]), "i": np.float32([[1, 2]]).view(np.int32)},
    ),
    "a large integer": (
        "(int64[2] x) => (int64[2] y) { k = Add(a, b)  y = Add(x, k) }",
        {"a": 2**53, "b": 1},
    ),
    "a negative remainder": (
        "(int64[2] x) => (int64[2] y) { p = Mod(a, b)  q = Mod<fmod=1>(a, b)  k = Mul(p, q)  y = Add(x, k) }",
        {"a": [-7, 7], "b": [3, -3]},
    ),
    "a size divided below zero": (
        "(float[N] x) => (int64[1] y) { s = Shape(x)  d = Sub(s, k)  h = Div(d, two)  t = Mul(h, two)  y = Sub(d, t) }",
        {"k": 9999, "two": 2},
    ),
    "the same names in both branches": (
        """(float[N] x, bool c) => (float[N] y, float[N] z) {
            y = If(yes) <then_branch = a () => (float[N] r) {
                k = Constant<value_float=2.0>()  t = Mul(x, k)  r = Neg(t) },
                         else_branch = b () => (float[N] r) { r = Exp(x) }>
            z = If(c) <then_branch = d () => (float[N] r) {
                k = Constant<value_float=3.0>()  t = Mul(y, k)  r = Identity(t) },
                       else_branch = e () => (float[N] r) { k = Constant<value_float=1.0>()  r = Mul(y, k) }> }""",
        {"yes": True},
    ),
    "branches that give constants": (
        """(float[N] x, bool c) => (float[N] y, float z) {
            k = If(c) <then_branch = a () => (float p) { p = Neg(one) },
                else_branch = b () => (float q) { q = Identity(one) }>
            z = If(yes) <then_branch = d () => (float r) { r = Constant<value_float=5.0>() },
                else_branch = e () => (float s) { s = Neg(one) }>
            y = Mul(x, k) }""",
        {"yes": True, "one": 1.0},
    ),
    "a branch inside a constant branch": (
        """(float[N] x, bool c) => (float[N] y, float[N] z) {
            y, z = If(yes) <then_branch = a () => (float[N] p, float[N] o) {
                t = Abs(x)  o = Identity(t)
                p = If(c) <then_branch = d () => (float[N] r) { r = Sqrt(t) },
                else_branch = e () => (float[N] s) { s = Identity(t) }>
            }, else_branch = b () => (float[N] q, float[N] u) { q = Neg(x)  u = Neg(x) }> }""",
        {"yes": True},
    ),
    "noise inside a loop": (
        """(float[4] x) => (float[3,4] y) { y = Loop(n, "") <body = b (int64 i, bool go) => (bool more, float[4] item) {
            more = Identity(go)  r = RandomUniform<shape=[4]>()  item = Add(x, r) }> }""",
        {"n": 3},
    ),
    "a sequence that is an output": (
        "(float[4] x) => (seq(float[2]) q, float[2] y) { q = SplitToSequence(x, two)  y = SequenceAt(q, zero) }",
        {"two": 2, "zero": 0},
    ),
    "a bias that broadcasts the batch": (
        "(float[1,32] x) => (float[5,32] y) { h = MatMul(x, w)  y = Add(h, b) }",
        {"w": W, "b": noise(5, 32)},
    ),
    "a scale of zero before a norm": (
        "(float[B,2,T] x) => (float[B,2,T] y) { c = Conv(x, w)  y = BatchNormalization<epsilon=0.0>(c, z, b, b, z) }",
        {"w": noise(2, 2, 1), "z": [0.0, 1.0], "b": noise(2)},
    ),
    "a reduction over no axes": (
        "(float[B,3] x) => (float[B,3] y) { k = ReduceSum<noop_with_empty_axes=1>(w)  y = Mul(x, k) }",
        {"w": noise(3)},
    ),
    "a range of floats": (
        "(float[4] x) => (float[4] y) { k = Range(a, b, c)  y = Mul(x, k) }",
        {"a": 0.0, "b": 1.0, "c": 0.3},
    ),
}


@pytest.mark.parametrize("pass_name", ["fold", "optimize"])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[IS_CURRENT] if "over no axes" in name else []) for name in GRAPHS]
)
def test_it_stays_right(name, pass_name):
    text, weights = GRAPHS[name]
    inputs = {"x": noise(1, 2, 5)} if "scale of zero" in name else None
    check_pass(pass_name, model(f"g {text}", **weights), inputs=inputs, changes=None)
