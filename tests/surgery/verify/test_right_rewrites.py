"""Rewrites that are equal in algebra pass, however loud, quiet or long the further samples are."""

import numpy as np
import pytest

import gsurg
from support import cases
from support.old_runtime import SURVIVES_EMPTY
from support.onnx_tools import model, noise
from support.tampering import replaced_by, saved

W, V, SCALE = noise(8, 8), noise(8, 8, seed=1), np.linspace(0.5, 4, 8, dtype=np.float32)
CONSTANTS = {
    "a": 0.7,
    "b": 1.3,
    "ab": 0.7 * 1.3,
    "big": 300.0,
    "one": 1.0,
    "top": 2.0,
    "last": [-1],
    "time": 1,
}


def graph(body, **weights):
    return model(
        f"g (float[B,T,8] x) => (float[B,T,N] y) {{ {body} }}", **CONSTANTS | {"w": W, "v": V} | weights
    )


def before_and_after(rest):
    return graph(f"p = Mul(x, a)  q = Mul(p, b)  {rest}"), graph(f"q = Mul(x, ab)  {rest}")


RIGHT = {
    "before a Round": before_and_after("r = Mul(q, big)  y = Round(r)"),
    "before an arg max": before_and_after("i = ArgMax<axis=-1>(q)  y = Cast<to=1>(i)"),
    "before a phase accumulator": before_and_after(
        "f = Abs(q)  r = Mul(f, big)  c = CumSum(r, time)  y = Sin(c)"
    ),
    "across a phase accumulator": (
        graph("f = Abs(x)  r = Mul(f, big)  c = CumSum(r, time)  y = Sin(c)"),
        graph("f = Abs(x)  s = CumSum(f, time)  c = Mul(s, big)  y = Sin(c)"),
    ),
    "before a cancellation": before_and_after("s = Add(q, big)  d = Sub(s, big)  y = Sub(d, q)"),
    "a mean of centred values": (
        graph("m = ReduceMean(x, last)  d = Sub(x, m)  y = ReduceMean(d, last)"),
        graph("m = ReduceMean(x, last)  d = Sub(x, m)  y = MatMul(d, w)", w=np.full((8, 1), 1 / 8)),
    ),
    "a softplus that keeps its small values": (
        graph("e = Exp(x)  s = Add(e, one)  y = Log(s)"),
        graph("y = Softplus(x)"),
    ),
    "a sigmoid": (graph("n = Neg(x)  e = Exp(n)  s = Add(e, one)  y = Div(one, s)"), graph("y = Sigmoid(x)")),
    "a clip that a tanh makes needless": (
        graph("h = MatMul(x, w)  t = Tanh(h)  c = Min(t, top)  y = MatMul(c, v)"),
        graph("h = MatMul(x, w)  t = Tanh(h)  y = MatMul(t, v)"),
    ),
    "a clip that small weights make needless": (
        graph("t = Tanh(x)  h = MatMul(t, w)  c = Min(h, big)  y = MatMul(c, v)"),
        graph("t = Tanh(x)  h = MatMul(t, w)  y = MatMul(h, v)"),
    ),
    "a Relu behind positive weights": (
        graph("p = Mul(x, x)  h = MatMul(p, w)  r = Relu(h)  y = MatMul(r, v)", w=np.abs(W)),
        graph("p = Mul(x, x)  h = MatMul(p, w)  y = MatMul(h, v)", w=np.abs(W)),
    ),
    "two layers merged, while the first stays in use": (
        graph("h = MatMul(x, w)  z = MatMul(h, v)  r = Relu(h)  y = Add(z, r)"),
        graph("h = MatMul(x, w)  z = MatMul(x, v)  r = Relu(h)  y = Add(z, r)", v=W @ V),
    ),
    "equalized channels that keep their names": (
        graph("h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v)"),
        graph("h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v)", w=W * SCALE, v=V / SCALE[:, None]),
    ),
    "a shift before a softmax": (
        graph("h = MatMul(x, w)  s = Add(h, a)  y = Softmax(s)"),
        graph("h = MatMul(x, w)  s = Identity(h)  y = Softmax(s)"),
    ),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[SURVIVES_EMPTY] if "mean of centred" in name else []) for name in RIGHT],
)
def test_it_passes(name, cli, tmp_path):
    before, after = RIGHT[name]
    assert gsurg.apply(before, [replaced_by(after)]).report["verified"]
    assert gsurg.apply(before, [replaced_by(after)], inputs={"x": 1e-4 * noise(1, 3000, 8)}).report[
        "verified"
    ]
    assert cli("diff", *saved(tmp_path, a=before, b=after)).code == 0


def test_a_long_steady_pitch_may_round_otherwise():
    text = "g (float[1,T] f0) => (float[1,T] y) {{ {}  y = Sin(phase) }}"
    constants = {"rate": 24000.0, "turn": 2 * np.pi, "step": 2 * np.pi / 24000, "time": 1}
    before = model(text.format("f = Div(f0, rate)  c = CumSum(f, time)  phase = Mul(c, turn)"), **constants)
    after = model(text.format("s = Mul(f0, step)  phase = CumSum(s, time)"), **constants)
    steady = {"f0": np.full((1, 24000), 220, np.float32)}
    assert gsurg.apply(before, [replaced_by(after)], inputs=steady).report["amplifies_rounding"]

    detuned = model(
        text.format("s = Mul(f0, step)  phase = CumSum(s, time)"), **constants | {"step": 2.625e-4}
    )
    with pytest.raises(gsurg.CheckError, match="differs"):
        gsurg.apply(before, [replaced_by(detuned)], inputs=steady)


def test_a_value_that_keeps_its_name_may_be_rescaled_before_an_amplifier():
    text = """g (float[1,T,8] x) => (float[1,T,8] y) {{
        {}  h = MatMul(n, w)  {}  r = Mul(q, big)  c = CumSum(r, time)  y = Sin(c) }}"""
    before = model(text.format("g = Mul(x, b)  n = Neg(g)", "q = Abs(h)"), **CONSTANTS, w=W)

    def after(gain):
        moved = text.format("n = Neg(x)", "k = Mul(h, b)  q = Abs(k)")
        return [replaced_by(model(moved, **CONSTANTS | {"b": gain}, w=W))]

    clip = {"x": noise(1, 300, 8)}
    assert gsurg.apply(before, after(CONSTANTS["b"]), inputs=clip).report["amplifies_rounding"]
    with pytest.raises(gsurg.CheckError, match="differs"):
        gsurg.apply(before, after(1.01 * CONSTANTS["b"]), inputs=clip)


def test_the_snr_of_cancelled_noise_decides_nothing():
    before = cases.load("mean-of-centred").model
    after = model(
        "g (float[B,8,T] x) => (float[B,1,T] y) { m = ReduceMean(x, one)  d = Sub(x, m)  y = MatMul(row, d) }",
        one=[1],
        row=np.full((1, 8), 1 / 8),
    )
    assert gsurg.apply(before, [replaced_by(after)]).report["verified"]


def test_an_input_that_is_upsampled_counts_frames():
    report = gsurg.apply(cases.load("pitch-upsampled").model, "optimize").report
    lengths = [
        int(label.split("T=")[1].split(",")[0]) for label in report["samples"] + report["further_samples"]
    ]
    assert report["ok"] and max(lengths) * 64 * 300 * 4 < 20e6
