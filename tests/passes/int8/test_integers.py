"""`int8` with real inputs, in the form for onnxruntime's integer kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest

import gsurg
from support.onnx_tools import model, noise, ops, run, session, snr
from support.voices import apply, kernel, loss, reasons, sentences, signals, speaker

LONG = (1, 48, 400)


def chain(between, opset=18, shape="B,48,T", **weights):
    text = f"a = Conv<pads=[1,1]>(x, v, b)  {between}  y = Conv<pads=[2,2], dilations=[2]>(h, w)"
    weights |= {"v": kernel(48, 48, 3), "w": kernel(48, 48, 3, seed=1), "b": noise(48)}
    return model(f"g (float[{shape}] x) => (float[B,48,U] y) {{ {text} }}", opset, **weights)


@pytest.mark.parametrize(
    ("text", "shape", "weight"),
    [
        ("Conv<strides=[2], pads=[0,3]>(x, w, b)", (2, 48, 600), (48, 48, 4)),
        ("Conv<dilations=[3]>(x, w)", (1, 47, 600), (48, 47, 3)),
        ("Conv<pads=[1,1,1,1]>(x, w, b)", (1, 32, 20, 20), (48, 32, 3, 3)),
        ("ConvTranspose<strides=[4], pads=[2,2]>(x, w, b)", (1, 64, 300), (64, 48, 8)),
        ("MatMul(x, w)", (2, 200, 96), (96, 80)),
        ("Gemm<transB=1, alpha=0.5, beta=2.0>(x, w, b)", (400, 160), (48, 160)),
    ],
)
def test_a_layer_computes_in_integers(text, shape, weight):
    sizes = ",".join("?" * len(shape))
    source = model(
        f"g (float{list(shape)} x) => (float[{sizes}] y) {{ y = {text} }}", w=kernel(*weight), b=noise(48)
    )
    result, stage = apply(source, "int8", signals(*shape))
    assert {"QLinearConv", "MatMulInteger"} & set(ops(result))
    assert not {"Conv", "ConvTranspose", "MatMul", "Gemm"} & set(ops(result))
    assert loss(source, result, signals(*shape, first=99)[0]) > 31 and stage["figures"]["speedup"] > 0


@pytest.mark.parametrize(
    ("text", "length", "weight"),
    [
        ("Conv(x, w)", 8, (48, 48, 3)),
        ("Conv(x, w)", 9000, (8, 48, 7)),
        ("Conv<group=2>(x, w)", 2000, (48, 24, 5)),
        ('Conv<auto_pad="SAME_UPPER">(x, w)', 2000, (48, 48, 3)),
    ],
)
def test_a_layer_that_would_not_gain_stays_in_float(text, length, weight):
    source = model(f"g (float[1,48,T] x) => (float[1,C,U] y) {{ y = {text} }}", w=kernel(*weight))
    result, stage = apply(source, "int8", signals(1, 48, length, count=2))
    assert "QLinearConv" not in ops(result) and result.ByteSize() < 0.45 * source.ByteSize()
    assert any("no layer would be faster" in note for note in stage["notes"])


@pytest.mark.parametrize(
    ("between", "conversions"),
    [
        ("h = Identity(a)", 1),
        ("h = Relu(a)", 1),
        ("h = LeakyRelu<alpha=0.1>(a)", 1),
        ("h = Tanh(a)", 2),
        ("t = Transpose<perm=[0,2,1]>(a)  k = Softmax(t)  h = Transpose<perm=[0,2,1]>(k)", 2),
    ],
)
@pytest.mark.parametrize("shape", ["B,48,T", "1,48,400"])
def test_neighbours_stay_in_integers_and_in_one_layout(between, conversions, shape, tmp_path):
    source = chain(between, shape=shape)
    result, _ = apply(source, ["int8", "optimize"], signals(*LONG))
    assert loss(source, result, signals(*LONG, first=99)[0]) > 24
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.onnx"), 3
    onnxruntime.InferenceSession(result.SerializeToString(), options)
    found = ops(tmp_path / "m.onnx")
    assert found.count("QuantizeLinear") == found.count("DequantizeLinear") == conversions
    assert found.count("Transpose") <= 2 * conversions + between.count("Transpose")
    axes = [
        each.i
        for node in onnx.load(tmp_path / "m.onnx").graph.node
        if "Linear" in node.op_type
        for each in node.attribute
        if each.name == "axis"
    ]
    assert set(axes) == {1}  # along the last axis, a scale for each channel is slow


@pytest.mark.parametrize(
    "between",
    [
        "h = Sigmoid(a)",
        "h = AveragePool<kernel_shape=[2]>(a)",
        "h = LeakyRelu<alpha=1.5>(a)",
        "k = LeakyRelu(a)  c = Conv<pads=[1,1]>(k, v)  h = Add(a, c)",
    ],
)
def test_onnxruntime_finds_nothing_to_fuse_wrongly(between):
    source = chain(between)
    result, _ = apply(source, "int8", signals(*LONG))
    assert "Conv" not in ops(result) and loss(source, result, signals(*LONG, first=99)[0]) > 28


def test_channels_of_unequal_size_lose_nothing():
    sizes = np.float32(30) ** np.linspace(-1, 1, 48, dtype=np.float32)[:, None]
    weight = kernel(48, 48, 3) / sizes * sizes[::-1, None]
    weight[5], weight[:, 7] = 0, 0
    source = model(
        "g (float[1,48,T] x) => (float[1,48,U] y) { y = Conv(x, w, b) }", w=weight, b=sizes[::-1, 0]
    )
    result, _ = apply(source, "int8", signals(*LONG, gains=sizes))
    feeds = signals(*LONG, first=99, gains=sizes)[0]
    pairs = zip(run(source, **feeds)["y"][0], session(result, optimize=True)(feeds)["y"][0], strict=True)
    assert "QLinearConv" in ops(result) and min(snr(*pair) for pair in pairs) > 25


@pytest.mark.parametrize("options", ["", ":max_mb=0.05"])
@pytest.mark.parametrize("channels", [95, 96])
def test_no_input_can_saturate_a_cpu_without_vnni(channels, options):
    """Such a CPU adds the products of neighbouring channels in 16 bits. NumPy has no such limit."""
    weight = np.sign(noise(128, 1, 1)) * (1 + noise(128, channels, 5) / 10) / 50
    source = model(f"g (float[1,{channels},T] x) => (float[1,128,U] y) {{ y = Conv(x, w) }}", w=weight)
    result, stage = apply(source, f"int8{options}", signals(1, channels, 400))
    assert bool(stage["figures"]["at_4_bits"]) == bool(options)
    [node] = (node for node in result.graph.node if node.op_type == "QLinearConv")
    result.graph.output.extend(onnx.ValueInfoProto(name=name) for name in {*node.input, *node.output})
    found = run(result, x=np.abs(noise(1, channels, 99)) * np.linspace(0, 3, 99, dtype=np.float32) - 0.5)
    x, _, zero, codes, scales, _, _, centre, bias = (found[name].astype(np.float64) for name in node.input)

    pairs = codes.transpose(0, 2, 1).reshape(128, -1)
    pairs = np.pad(pairs, [(0, 0), (0, pairs.shape[1] % 2)]).reshape(-1, 2)
    assert 120 < np.abs(pairs.sum(axis=1)).max() <= 32767 // 255
    sums = np.einsum("ctk,ock->to", np.lib.stride_tricks.sliding_window_view(x[0] - zero, 5, axis=1), codes)
    assert np.abs(np.clip((sums + bias) * scales + centre, 0, 255).T - found[node.output[0]][0]).max() < 0.51


@pytest.mark.parametrize("length", ["T", 400, 401])
@pytest.mark.parametrize("with_inputs", [True, False])
def test_winograd_is_undone_for_integers_and_kept_for_float(length, with_inputs):
    text = f"g (float[1,128,{length}] x) => (float[1,128,U] y) {{ y = Conv<pads=[7,5], dilations=[2]>(x, w, b) }}"
    source, shape = model(text, w=kernel(128, 128, 7), b=noise(128)), (1, 128, 401 if length == 401 else 400)
    fused, stage = apply(source, "fuse")
    assert stage["figures"]["rewrites"] == {"winograd": 1}
    result, _ = apply(fused, "int8", signals(*shape) if with_inputs else None)
    assert (ops(result).count("QLinearConv"), ops(result).count("Conv")) == (
        (1, 0) if with_inputs else (0, 2)
    )
    assert (
        result.ByteSize() < 0.3 * source.ByteSize()
        and loss(source, result, signals(*shape, first=99)[0]) > 31
    )


def test_the_budget_spares_the_layer_that_does_harm():
    """The second layer takes a small difference of two large signals, which 8 bits lose."""
    mixing = np.tile(kernel(24, 48, 3), (2, 1, 1)) + kernel(48, 48, 3, seed=5) / 50
    source = model(
        """g (float[1,48,T] x) => (float[1,24,T] y) {
            a = Conv<pads=[1,1]>(x, v)  h = Tanh(a)  both = Conv<pads=[1,1]>(h, w)
            p, q = Split<axis=1, num_outputs=2>(both)  y = Sub(p, q) }""",
        v=kernel(48, 48, 3) / 2,
        w=mixing,
    )
    result, _ = apply(source, "int8:min_snr=28", signals(*LONG))
    assert (ops(result).count("QLinearConv"), ops(result).count("Conv")) == (1, 1)
    assert loss(source, result, signals(*LONG, first=99)[0]) > 27


def test_durations_are_computed_in_float_and_heard_with_the_originals():
    report = gsurg.apply(speaker(), "int8", inputs=signals(1, 64, 120, count=4)).report
    _, stage, output = report["stages"]
    assert report["verified"] and "louder than the given" in report["summary"]
    assert len(stage["figures"]["in_integers"]) == 2 and "rounded duration" in reasons(stage)
    heard = output["numerics"]["heard"]
    assert heard["moved"] <= 0.02 and 0 < heard["mel_gap"] < 0.7


def test_an_old_opset_is_raised():
    source = chain("h = Relu(a)", opset=11)
    result, stage = apply(source, "int8", signals(*LONG))
    assert result.opset_import[0].version == 13 and "opset 11 is now 13" in stage["notes"][0]


def test_keep_leaves_a_layer_exact():
    source = speaker()
    next(node for node in source.graph.node if "last" in node.input).name = "vocoder.out"
    result, _ = apply(source, "int8:keep=vocoder.out", sentences())
    [last] = (each for each in result.graph.initializer if each.name == "last")
    assert np.array_equal(onnx.numpy_helper.to_array(last), kernel(64, 64, 5, seed=3) / 2)


def test_a_long_run_shows_its_progress(monkeypatch):
    shown = []
    monkeypatch.setattr("gsurg.surgery.run.report.Silent.working", lambda _, text: shown.append(text))
    gsurg.apply(chain("h = Relu(a)"), "int8", inputs=signals(*LONG, count=2))
    assert "int8 [##########----------]  50% rounding weights" in shown
