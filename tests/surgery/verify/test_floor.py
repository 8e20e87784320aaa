"""The rounding floor excuses what rounding does, and no more."""

from contextlib import nullcontext

import numpy as np
import onnx
import pytest

import gsurg
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.programs.onnx import OnnxProgram
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.storage.scratch import Scratch
from gsurg.surgery.verify.floor import MOST_ULPS, Floor
from gsurg.surgery.verify.metrics import compare
from gsurg.surgery.verify.subject import Subject
from support.onnx_tools import model, noise, run
from support.tampering import replaced_by

EXACT_TESTS = {
    "a mask of ones": "s = Shape(x)  m = ConstantOfShape<value = float[1] {1}>(s)  k = Sub(one, m)  c = Cast<to=9>(k)",
    "a stored mask": "m = Expand(ones, size)  k = Sub(one, m)  c = Cast<to=9>(k)",
    "a causal mask": """s = Shape(x)  o = ConstantOfShape<value = float[1] {1}>(s)  m = Trilu(o)
        c = Less(m, one)""",
    "a maximum": "m = ReduceMax(x)  e = Equal(x, m)  c = Not(e)",
    "floored ones": "s = Shape(x)  m = ConstantOfShape<value = float[1] {1}>(s)  f = Floor(m)  c = Less(f, one)",
}


@pytest.mark.parametrize("name", EXACT_TESTS)
def test_a_value_that_must_be_exact_is_not_nudged(name):
    source = model(
        f"g (float[4,300] x) => (float[4,300] y) {{ {EXACT_TESTS[name]}  y = Where(c, one, x) }}",
        one=1.0,
        ones=np.ones(300),
        size=[4, 300],
    )
    sample = Sample("noise", {"x": noise(4, 300)})
    expected = run(source, **sample.feeds)
    wrong = {"y": 1.01 * expected["y"]}
    differences = [compare("y", "noise", expected["y"], wrong["y"])]
    with Scratch() as scratch:
        floor = Floor(Subject(load_program(source, scratch)), None)
        measured = floor.measure(sample, expected, wrong, differences, MOST_ULPS)
    assert measured.unexplained == differences and measured.snr > 90


def test_a_signal_that_is_compared_with_zero_is_still_nudged():
    def sinc(product):
        text = f"""g (float[1,T] x) => (float[1,T] y) {{
            {product}  z = Equal(p, zero)  s = Sin(p)  y = Where(z, a, s) }}"""
        return model(text, zero=0.0, a=3141.7, b=6.283, ab=3141.7 * 6.283)

    assert gsurg.apply(sinc("t = Mul(x, a)  p = Mul(t, b)"), [replaced_by(sinc("p = Mul(x, ab)"))]).report[
        "verified"
    ]


@pytest.mark.parametrize("name", ["mask", "valid"])
def test_a_mask_that_rounding_would_ruin_excuses_no_clipping(name):
    def attention(first, mask):
        return model(
            f"""g (float[1,T,8] x, float[1,T] {name}) => (float[1,T,8] y) {{
                {first}  n = LayerNormalization(h, gain)  q = MatMul(n, w)  k = Transpose<perm=[0,2,1]>(n)
                s = MatMul(q, k)  m = {mask}  hidden = Sub(one, m)  b = Mul(hidden, far)  masked = Add(s, b)
                p = Softmax(masked)  y = MatMul(p, h) }}""",
            w=0.3 * noise(8, 8),
            gain=np.ones(8),
            one=1.0,
            far=-1e9,
            low=-20.0,
            high=20.0,
        )

    before = attention("h = Mul(x, one)", f"Relu({name})")
    with pytest.raises(gsurg.CheckError, match="First diverging value: 'h'"):
        gsurg.apply(before, [replaced_by(attention("h = Clip(x, low, high)", f"Identity({name})"))])


def oscillator(product, level=0.5):
    text = f"""g (float[1,16000] x) => (float[1,16000] y) {{
        size = Abs(x)  pitch = Add(size, base)  {product}
        phase = CumSum(p, time)  s = Sin(phase)  y = Mul(s, level) }}"""
    return model(text, time=1, level=level, base=200.0, a=3.1417, b=6.283, ab=3.1417 * 6.283)


@pytest.mark.parametrize("level", [0.5, 0.0, 0.25, 1.0])
def test_a_file_whose_phase_is_scrambled_must_keep_its_level(level, monkeypatch, tmp_path):
    before, merged = oscillator("t = Mul(pitch, a)  p = Mul(t, b)"), "p = Mul(pitch, ab)"
    written = oscillator(merged, level)
    monkeypatch.setattr(OnnxProgram, "save", lambda _, path, **__: onnx.save(written, path) or [])
    with nullcontext() if level == 0.5 else pytest.raises(gsurg.CheckError, match="output failed"):
        assert gsurg.apply(before, [replaced_by(oscillator(merged))], tmp_path / "out.onnx").report[
            "verified"
        ]


def test_a_floor_on_a_long_sample_excuses_nothing_on_a_short_one():
    """The wrong channel is too quiet for the region's own comparison to show it."""
    gains, generator = np.array([1e-6, 1]), np.random.default_rng(0)
    table = generator.uniform(0.5, 1, (50, 2))

    def accumulating(product, error=1.0):
        text = f"""g (int64[T] ids) => (float[T,2] y) {{
            e = Gather(table, ids)  {product}  q = Div(p, gains)  c = CumSum(q, time)  y = Sin(c) }}"""
        return model(text, table=table, gains=gains, time=0, b=19.7, both=19.7 * gains * [error, 1])

    before, wrong = accumulating("t = Mul(e, gains)  p = Mul(t, b)"), accumulating("p = Mul(e, both)", 1.5)
    long, short = ({"ids": generator.integers(0, 50, size)} for size in (20_000, 6))
    with pytest.raises(gsurg.CheckError, match="differs on inputs #2"):
        gsurg.apply(before, [replaced_by(wrong)], inputs=[long, short])
