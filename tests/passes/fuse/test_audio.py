"""The rewrites for vocoders and codecs."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gsurg
from gsurg.testing import check_pass
from support.fusing import assert_same, fuse
from support.onnx_tools import as_proto, model, noise, session, snr


def convolution(kind, weight, settings, length="T", bias=True):
    inputs, outputs = weight.shape[1::-1] if kind == "Conv" else weight.shape[:2]
    body = f"y = {kind}<{settings}>(x, w{', b' * bias})"
    return model(
        f"g (float[B,{inputs},{length}] x) => (float[B,{outputs},U] y) {{ {body} }}",
        w=weight,
        **({"b": 9 * noise(outputs)} if bias else {}),
    )


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(7, 13), st.integers(1, 5), st.integers(0, 30), st.integers(0, 30), st.booleans())
def test_winograd_equals_the_convolution_at_every_length(taps, dilation, left, right, bias):
    source = convolution(
        "Conv", noise(130, 128, taps), f"dilations=[{dilation}], pads=[{left},{right}]", bias=bias
    )
    fused = fuse(source)
    assert fused.rewrites == {"winograd": 1}
    assert fused.model.ByteSize() < 1.05 * source.ByteSize()
    shortest = max(1, (taps - 1) * dilation + 1 - left - right)
    lengths = range(shortest, shortest + 4 * dilation + 1)
    assert_same(
        source, fused, *({"x": noise(1 + length % 2, 128, length)} for length in lengths), min_snr=105
    )


@pytest.mark.slow
def test_precision_passes_work_after_winograd():
    source, x = convolution("Conv", noise(128, 128, 7) / 30, "dilations=[5]"), {"x": noise(1, 128, 90)}
    expected = session(source)(x)["y"]
    half = as_proto(gsurg.apply(source, ["fuse", "fp16"]).model)
    assert half.ByteSize() < 0.6 * source.ByteSize()
    assert snr(expected, session(half)(x)["y"]) > 50
    assert snr(expected, session(gsurg.apply(source, ["fuse", "int4"]).model)(x)["y"]) > 100


def test_winograd_leaves_what_it_would_slow_down():
    assert "too short" in fuse(convolution("Conv", noise(256, 256, 7), "pads=[3,3]", 20)).reasons
    for weight, setting in ((noise(256, 256, 3), "pads=[1,1]"), (noise(256, 256, 8), "strides=[2]")):
        assert fuse(convolution("Conv", weight, setting)).rewrites == {}


@settings(max_examples=25)
@given(st.integers(2, 5), st.integers(0, 7), st.integers(0, 3), st.integers(0, 3), st.integers(0, 1))
def test_polyphase_equals_the_transposed_convolution(stride, overlap, left, right, extra):
    setting = f"strides=[{stride}], pads=[{left},{right}], output_padding=[{extra}]"
    source = convolution("ConvTranspose", noise(3, 2, stride + overlap), setting)
    fused = fuse(source)
    assert "ConvTranspose" not in fused.ops or extra > right
    assert_same(source, fused, {"x": noise(2, 3, 4)}, {"x": noise(1, 3, 9)})


def test_a_residual_block_stays_planar_from_end_to_end():
    source = model(
        """g (float[B,16,T] x) => (float[B,16,T] y) {
            a = LeakyRelu(x)  b = Conv<pads=[2,2], dilations=[2]>(a, v)  c = Add(b, x)
            d = LeakyRelu(c)  e = Conv<pads=[2,0]>(d, w)  f = Add(e, c)  y = Div(f, three) }""",
        v=noise(16, 16, 3),
        w=noise(16, 16, 3, seed=1),
        three=3.0,
    )
    fused = fuse(source)
    assert (fused.rewrites, fused.ops["Unsqueeze"], fused.ops["Squeeze"]) == ({"planar": 2}, 1, 1)
    assert_same(source, fused, {"x": noise(2, 16, 9)}, {"x": noise(1, 16, 1)})


def styled_block(batch, frequency):
    """As in StyleTTS 2: a convolution, a spelled-out instance norm, a style, a Snake and a convolution."""
    return model(
        f"""g (float[{batch},4,T] x, float[{batch},4,1] gamma, float[{batch},4,1] beta) => (float[{batch},4,T] y) {{
            f = Conv(x, first)  m = ReduceMean(f, time)  c = Sub(f, m)
             p = Mul(c, c)  v = ReduceMean(p, time)  e = Add(v, epsilon)
            r = Sqrt(e)  n = Div(c, r)  s = Mul(gamma, n)  h = Add(s, beta)
            u = Mul(a, h)  sine = Sin(u)  square = Pow(sine, two)  bump = Mul(b, square)  z = Add(h, bump)
            y = Conv<pads=[1,1]>(z, w) }}""",
        first=noise(4, 4, 1),
        time=[2],
        epsilon=1e-5,
        two=2.0,
        a=frequency.reshape(1, 4, 1),
        b=1 / frequency.reshape(1, 4, 1),
        w=noise(4, 4, 3),
    )


def style(batch):
    return {"x": noise(batch, 4, 30), "gamma": noise(batch, 4, 1, seed=1), "beta": noise(batch, 4, 1, seed=2)}


def test_a_style_and_a_snake_leave_four_operators_on_the_signal():
    source = styled_block(1, noise(4))
    fused = fuse(source)
    assert [node.op_type for node in fused.model.graph.node][-5:] == [
        "InstanceNormalization",
        *("Sin", "Mul", "Add", "Conv"),
    ]
    assert fused.rewrites == {"adaptive-norm": 3, "snake": 1}
    assert_same(source, fused, style(1))
    check_pass("fuse", source)


def test_a_style_for_each_clip_is_declined():
    source = styled_block("B", noise(4))
    fused = fuse(source)
    assert "differs across the batch" in fused.reasons
    assert_same(source, fused, style(3))


def test_a_tiny_frequency_stays_out_of_the_weights():
    source = styled_block(1, np.array([1, 2, 1e-7, 3], np.float32))
    fused = fuse(source)
    [kernel] = (each for each in fused.model.graph.initializer if list(each.dims) == [4, 4, 3])
    assert np.array_equal(onnx.numpy_helper.to_array(kernel), noise(4, 4, 3))
    assert_same(source, fused, style(1))


def test_an_stft_becomes_a_convolution():
    source = model(
        "g (float[B,T,1] x) => (float[B,F,9,2] y) { y = STFT(x, hop, window) }", hop=4, window=np.hanning(16)
    )
    fused = fuse(source)
    assert fused.rewrites == {"stft": 1}
    assert_same(source, fused, {"x": noise(2, 50, 1)})


@pytest.mark.parametrize(
    ("n_fft", "said"), [(16, []), (256, ["0.26 MB, for a dense Fourier basis; skip=stft"])]
)
def test_a_run_that_makes_the_file_larger_says_so(n_fft, said):
    source = model(f"g (float[B,{n_fft},1] x) => (float[] y) {{ y = DFT<onesided=1>(x) }}")
    notes = gsurg.apply(source, "fuse", verify=False).report["stages"][1]["notes"]
    assert notes[1:] == [f"the weights grow by {each} avoids that" for each in said]
