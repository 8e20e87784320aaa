"""Small ONNX models that behave as voices and detectors do, for the tests of lossy passes."""

import numpy as np
import onnx

import gsurg
from support.onnx_tools import model, noise, session, snr


def kernel(*shape, seed=0):
    """A weight that keeps the signal's size."""
    return noise(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


def signals(*shape, count=6, first=0, name="x", gains=1):
    return [{name: noise(*shape, seed=first + seed) * np.float32(gains)} for seed in range(count)]


def apply(source, spelling, inputs=None, **arguments):
    """Return the checked result, and the report of the last pass."""
    result = gsurg.apply(source, spelling, inputs=inputs, **arguments)
    onnx.checker.check_model(result.model, full_check=True)
    return result.model, result.report["stages"][-2]


def loss(source, result, feeds):
    """The lowest SNR of any output, as a user runs the result."""
    truth, got = session(source)(feeds), session(result, optimize=True)(feeds)
    return min(snr(truth[name], got[name]) for name in truth)


def reasons(stage):
    return " ".join(each["reason"] for each in stage["declined"])


def speaker():
    """Predicts a duration for each token, repeats the token that often, and turns each frame into 64 samples."""
    return model(
        """g (float[1,64,N] x) => (float[1,S] audio) {
            encoded = Conv<pads=[1,1]>(x, encoder)  h = Tanh(encoded)
            predicted = Conv<pads=[1,1]>(h, predictor)  share = Sigmoid(predicted)  real = Mul(share, most)
            durations = Ceil(real)  ends = CumSum(durations, two)  total = ReduceMax<keepdims=0>(ends)
            frames = Range(zero, total, one)  column = Unsqueeze(frames, second)  row = Reshape(ends, flat)
            past = GreaterOrEqual(column, row)  counted = Cast<to=7>(past)
            token = ReduceSum<keepdims=0>(counted, second)
            spread = Gather<axis=2>(h, token)
            a = Conv<pads=[2,2]>(spread, first)  b = LeakyRelu<alpha=0.1>(a)  c = Conv<pads=[2,2]>(b, last)
            t = Transpose<perm=[0,2,1]>(c)  wave = Reshape(t, flat)  audio = Tanh(wave) }""",
        encoder=kernel(64, 64, 3),
        predictor=kernel(1, 64, 3, seed=1) * 3,
        first=kernel(64, 64, 5, seed=2),
        last=kernel(64, 64, 5, seed=3) / 2,
        most=30.0,
        zero=0.0,
        one=1.0,
        two=2,
        second=[1],
        flat=[1, -1],
    )


def sentences(count=4, first=0):
    return signals(1, 64, 40, count=count, first=first)


def detector():
    return model(
        """g (float[T,64] x) => (float[T,1] speech) {
            h = MatMul(x, a)  r = Relu(h)  k = MatMul(r, b)  s = Relu(k)  z = MatMul(s, c)  speech = Sigmoid(z) }""",
        a=kernel(64, 64),
        b=kernel(64, 64, seed=1),
        c=noise(64, 1, seed=2) - noise(64, 1, seed=2).mean(),
    )
