"""Running a model in pieces gives the values of a whole run, and holds few of them. NumPy is the truth."""

import weakref

import numpy as np
import pytest

from gsurg.surgery.errors import RunError
from gsurg.surgery.programs.onnx import OnnxProgram
from gsurg.surgery.programs.piecewise import PiecewiseRun, record
from gsurg.surgery.storage.scratch import Scratch
from support.onnx_tools import model, noise

W, X = noise(8, 8), noise(3, 8, seed=1)
NAMES = ["t", "a", "b", "c", "y"]


def truth(x):
    a = x @ W.T
    return {"t": W.T, "a": a, "b": np.tanh(a), "c": np.tanh(a) @ W.T, "y": np.tanh(a) @ W.T + a}


@pytest.fixture
def program():
    body = "t = Transpose(w)  a = MatMul(x, t)  b = Tanh(a)  c = MatMul(b, t)  y = Add(c, a)"
    with Scratch() as scratch:
        yield OnnxProgram.from_memory(model(f"g (float[T,8] x) => (float[T,8] y) {{ {body} }}", w=W), scratch)


@pytest.mark.parametrize(("max_bytes", "count"), [(1, 5), (1 << 20, 1)])
def test_every_value_is_recorded_on_every_sample(program, max_bytes, count):
    samples = [X, noise(5, 8, seed=2)]
    found = list(record(program, [{"x": x} for x in samples], NAMES, max_bytes))
    assert len(found) == 2 * count
    for x, parts in zip(samples, (found[:count], found[count:]), strict=True):
        values = {name: value for part in parts for name, value in part.items()}
        assert list(values) == NAMES
        for name in NAMES:
            np.testing.assert_allclose(values[name], truth(x)[name], atol=1e-5)


def test_a_value_is_held_only_until_its_last_reader_and_a_constant_not_at_all(program):
    run = PiecewiseRun(program, {"x": X}, NAMES)
    taken = {name: weakref.ref(run.take([name])[name]) for name in NAMES[:4]}
    assert [name for name, value in taken.items() if value() is not None] == ["a", "c"]


def test_a_forced_value_reaches_later_pieces_and_a_replaced_weight_does_not(program):
    forced = PiecewiseRun(program, {"x": X}, ["a", "y"])
    reweighted = forced.fork()
    np.testing.assert_allclose(forced.take(["a"], force={"a": X})["a"], truth(X)["a"], atol=1e-5)
    np.testing.assert_allclose(reweighted.take(["a"], weights={"t": np.eye(8, dtype="f")})["a"], X)
    for run in (forced, reweighted):
        np.testing.assert_allclose(run.take(["y"])["y"], np.tanh(X) @ W.T + X, atol=1e-5)


def test_recording_goes_as_far_as_it_can_and_names_the_value_that_fails():
    source = model("g (float[T] x) => (float[?,?] y) { a = Neg(x)  r = Reshape(a, s)  y = Abs(r) }", s=[2, 2])
    seen = []
    with Scratch() as scratch, pytest.raises(RunError, match="'r' cannot be computed"):
        for values in record(
            OnnxProgram.from_memory(source, scratch), [{"x": noise(3)}], ["a", "r", "y"], 1 << 20
        ):
            seen += values
    assert seen == ["a"]
