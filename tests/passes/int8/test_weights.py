"""`int8` without real inputs, and its limits on size and loss. onnxruntime on the original is the truth."""

import numpy as np
import onnx
import pytest

import gsurg
from gsurg.surgery.errors import CheckError, InputError
from support.half import all_nodes
from support.onnx_tools import VOC, model, noise, ops, two_layers
from support.voices import apply, kernel, loss, reasons, signals

LAYERS = {
    "conv": ("y = Conv<pads=[1,1]>(x, w)", (1, 96, 9), (96, 96, 3)),
    "ragged conv": ("y = Conv(x, w)", (1, 67, 9), (150, 67, 3)),
    "grouped conv": ("y = Conv<group=4>(x, w)", (1, 96, 9), (192, 24, 7)),
    "planar conv": ("y = Conv<strides=[2,1]>(x, w)", (1, 48, 9, 7), (64, 48, 3, 3)),
    "transposed conv": ("y = ConvTranspose<strides=[2]>(x, w)", (1, 96, 9), (96, 64, 5)),
    "matmul": ("y = MatMul(x, w)", (5, 200), (200, 150)),
    "left operand": ("y = MatMul(w, x)", (200, 5), (150, 200)),
    "batch of matrices": ("y = MatMul(x, w)", (3, 5, 128), (3, 128, 64)),
    "gemm": ("y = Gemm<transB=1, alpha=0.5>(x, w)", (5, 200), (150, 200)),
    "behind a transpose": ("t = Transpose(w)  y = MatMul(x, t)", (5, 200), (150, 200)),
    "einsum": ('y = Einsum<equation="ti,oi->to">(x, w)', (5, 200), (150, 200)),
    "lstm": (
        'y = LSTM<hidden_size=48, direction="bidirectional">(x, w, r)',
        (7, 1, 64),
        (2, 192, 64),
        (2, 192, 48),
    ),
    "gru": ("y = GRU<hidden_size=64>(x, w, r)", (7, 1, 96), (1, 192, 96), (1, 192, 64)),
}


def layer(name, opset=18):
    text, shape, *weights = LAYERS[name]
    given = {
        key: noise(*each, seed=seed) / 12 for seed, (key, each) in enumerate(zip("wr", weights, strict=False))
    }
    untyped = model(f"g (float{list(shape)} x) => (float y) {{ {text} }}", opset, **given)
    untyped.graph.output[0].type.tensor_type.ClearField("shape")
    return onnx.shape_inference.infer_shapes(untyped), shape


@pytest.mark.parametrize("with_inputs", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_every_kind_of_weight_takes_a_byte(name, with_inputs):
    source, shape = layer(name)
    result, stage = apply(source, "int8:form=weights", signals(*shape) if with_inputs else None)
    assert result.ByteSize() < 0.3 * source.ByteSize()
    assert loss(source, result, {"x": noise(*shape, seed=99)}) > 36
    assert any("real --inputs" in note for note in stage["notes"]) != with_inputs


def test_an_old_opset_is_kept_for_weights_alone():
    source, shape = layer("ragged conv", opset=9)
    result, _ = apply(source, "int8")
    assert result.opset_import[0].version == 9 and loss(source, result, {"x": noise(*shape)}) > 36


def test_a_tied_table_is_stored_once():
    text = "g (int64[T] ids) => (float[T,300] y) { e = Gather(w, ids)  t = Transpose(w)  y = MatMul(e, t) }"
    source = model(text, w=noise(300, 128))
    result, stage = apply(source, "int8")
    assert stage["figures"]["matrices"] == 1 and result.ByteSize() < 0.3 * source.ByteSize()
    assert loss(source, result, {"ids": np.array([0, 299, 7])}) > 38


def test_weights_in_branches():
    source = model(
        """g (float[T,160] x, bool flag) => (float[T,160] y) { y = If(flag) <
            then_branch = a () => (float[T,160] p) { p = MatMul(x, w) },
            else_branch = b () => (float[T,160] q) { h = MatMul(x, v)  q = MatMul(h, w) }> }""",
        w=kernel(160, 160),
        v=kernel(160, 160, seed=1),
    )
    result, _ = apply(source, "int8")
    assert result.ByteSize() < 0.3 * source.ByteSize()
    assert all(
        36 < loss(source, result, {"x": noise(4, 160), "flag": np.array(f)}) < 60 for f in (True, False)
    )


def test_channels_of_unequal_size_are_equalized():
    sizes = np.float32(30) ** np.linspace(-1, 1, 96, dtype=np.float32)[:, None]
    text = "g (float[1,96,T] x) => (float[1,96,T] y) { y = Conv<pads=[1,1]>(x, w) }"
    source = model(text, w=kernel(96, 96, 3) / sizes)
    result, _ = apply(source, "int8:form=weights", signals(1, 96, 50, gains=sizes))
    assert loss(source, result, {"x": noise(1, 96, 50, seed=99) * sizes}) > 38


def test_after_fp16():
    source = two_layers(160)
    result, _ = apply(source, ["fp16", "int8"])
    assert result.ByteSize() < 0.3 * source.ByteSize() and loss(source, result, {"x": noise(3, 160)}) > 34


@pytest.mark.parametrize("inputs", [None, signals(2000, 160, count=3)])
def test_a_second_run_and_optimize_leave_it_small(inputs):
    once, _ = apply(two_layers(160), "int8", inputs)
    _, stage = apply(once, "int8", inputs)
    assert stage["status"] == "unchanged"
    assert apply(once, "optimize")[0].ByteSize() < 1.1 * once.ByteSize()


def basis(size=256):
    waves = np.fft.rfft(np.eye(size)).T * np.hanning(size)
    return np.concatenate([waves.real, waves.imag]).astype(np.float32)[:, None]


@pytest.mark.parametrize("before", [[], ["fuse"]])
@pytest.mark.parametrize(("operator", "channels"), [("Conv", 1), ("ConvTranspose", 258)])
def test_a_fourier_basis_stays_exact(operator, channels, before):
    text = f"g (float[1,{channels},T] x) => (float[1,C,U] y) {{ y = {operator}<strides=[64]>(x, w) }}"
    _, stage = apply(model(text, w=basis()), [*before, "int8"], signals(1, channels, 600, count=2))
    assert stage["status"] == "unchanged" and "Fourier basis" in reasons(stage)


def test_what_is_left_has_a_true_reason():
    source = two_layers(160)
    source.graph.input.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, [160, 160]))
    source.graph.node[2].name = "head"
    _, stage = apply(source, "int8:keep=head")
    assert stage["status"] == "unchanged"
    assert "input with a default" in reasons(stage) and "keep= names it" in reasons(stage)


def uneven():
    """Four layers in parallel, of which one carries nearly all of the output."""
    text = " ".join(f"p{i} = MatMul(x, w{i})" for i in range(4)) + " y = Sum(p0, p1, p2, p3)"
    weights = {f"w{i}": kernel(256, 256, seed=i) * (1 if i == 2 else 0.02) for i in range(4)}
    return model(f"g (float[T,256] x) => (float[T,256] y) {{ {text} }}", **weights)


@pytest.mark.parametrize("rows", [2, 100])
def test_max_mb_drops_the_least_sensitive_to_four_bits(rows):
    source = uneven()
    result, stage = apply(source, "int8:max_mb=0.2", signals(rows, 256))
    assert result.ByteSize() <= 200_000 and sorted(stage["figures"]["at_4_bits"]) == ["w0", "w1", "w3"]
    assert ops(result).count("MatMulInteger") == (4 if rows == 100 else 0)
    assert loss(source, result, {"x": noise(9, 256, seed=99) / 2}) > 26


def test_min_snr_keeps_the_most_sensitive_in_sixteen_bits():
    source = uneven()
    result, stage = apply(source, "int8:min_snr=60")
    assert (
        stage["figures"]["at_16_bits"] == ["w2"] and loss(source, result, {"x": noise(9, 256, seed=99)}) > 60
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("max_mb=0.1", "with every matrix at 4 bits"),
        ("min_snr=100", "out of reach"),
        ("min_snr=60,max_mb=0.3", "0.3"),
    ],
)
def test_a_limit_that_is_out_of_reach(options, message):
    with pytest.raises(CheckError, match=message):
        gsurg.apply(uneven(), f"int8:{options}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("max_mb=0", "no usable size"),
        ("min_snr=-3", "no usable budget"),
        ("activations=16", "only form=qdq"),
        ("max_moved=2", "Give 0.02"),
        ("max_mel_gap=1", "needs an output that is audio"),
        ("max_flipped=0.01", "needs an output that holds probabilities"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        gsurg.apply(two_layers(), f"int8:{options}")


def test_webgpu_gets_float_arithmetic():
    result, _ = apply(two_layers(160), "int8", signals(2000, 160, count=3), target="webgpu")
    assert "MatMulInteger" not in {node.op_type for node in all_nodes(result.graph)}
    assert result.ByteSize() < 0.3 * two_layers(160).ByteSize()


def test_audio_is_heard_through_the_host_steps():
    stages = gsurg.apply(VOC, ["strip-istft", "int8"]).report["stages"]
    assert all(0 < stage["numerics"]["heard"]["mel_gap"] < 1 for stage in stages[-2:])


def test_a_bad_sample_outside_the_search_is_no_refusal():
    """One sample lies almost wholly in the weight's null space, so rounding drowns its output."""
    weight = kernel(160, 80)
    inputs = signals(4, 160, count=9)
    inputs[5]["x"] = (noise(4, 80) @ np.linalg.svd(weight.T)[2][80:] * 100 + noise(4, 160)).astype(np.float32)
    source = model("g (float[T,160] x) => (float[T,80] y) { y = MatMul(x, w) }", w=weight)
    result, stage = apply(source, "int8", inputs)
    assert stage["figures"]["snr"] == pytest.approx(loss(source, result, inputs[5]), abs=0.1)
    assert stage["figures"]["snr"] < loss(source, result, inputs[0]) - 12
