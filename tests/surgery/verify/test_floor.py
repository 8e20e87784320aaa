"""The rounding floor excuses what rounding does, and no more."""

import numpy as np
import pytest

import gsurg
from gsurg.surgery.programs.loading import load_program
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


def amplifier(product, ending="y = Sin(c)", opset=18, **constants):
    text = f"g (float[1,2,N] x) => (float[1,2,N] y) {{ {product}  c = Mul(b, big)  {ending} }}"
    return model(text, opset, p=0.7, q=1.3, pq=0.7 * 1.3, big=3e4, **constants)


TWO_FACTORS, ONE_FACTOR = "a = Mul(x, p)  b = Mul(a, q)", "b = Mul(x, pq)"


def test_the_floor_is_not_measured_again_for_a_smaller_difference(monkeypatch):
    measured, measure = [], Floor.measure

    def noting(floor, sample, *rest, **named):
        measured.append(sample.label)
        return measure(floor, sample, *rest, **named)

    monkeypatch.setattr(Floor, "measure", noting)
    report = gsurg.apply(amplifier(TWO_FACTORS), [replaced_by(amplifier(ONE_FACTOR))]).report
    assert report["verified"] and report["amplifies_rounding"]
    sizes = {label for label in report["further_samples"] if label.count(",") == 1 and "noise" in label}
    assert len(sizes - set(measured)) > len(sizes) / 2


def test_an_earlier_floor_does_not_excuse_a_small_fault_at_one_length():
    fault = """n = Size(x)  odd = Equal(n, sixteen)  gain = Where(odd, off, pq)  b = Mul(x, gain)"""
    wrong = amplifier(fault, sixteen=16, off=0.7 * 1.3 * 1.001)
    with pytest.raises(gsurg.CheckError, match=r"(?s)N=8.*First diverging value: 'b'"):
        gsurg.apply(amplifier(TWO_FACTORS), [replaced_by(wrong)])
