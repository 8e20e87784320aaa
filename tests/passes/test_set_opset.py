"""set-opset, up and down."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import gsurg
from gsurg.testing import check_pass
from support import cases, hub
from support.onnx_tools import VOC, as_proto, model, noise, ops, run

WEIGHTS = {
    "i1": [1],
    "i2": [2],
    "i_1": [-1],
    "low": -0.5,
    "v": noise(4),
    "pads": [0, 0, 1, 0, 0, 2],
    "scales": [1.0, 1.0, 2.0],
    "n8": 8,
    "n2": 2,
    "n_1": -1,
    "ends": [0, -1],
    "two_pads": [1, 0, 2, 1],
    "twice": [2.0],
    "shrink": [1.0, 1.0, 0.6],
    "mixed": [1.0, 2.0, 0.6],
    "step": 0.1,
    "steps": [0.1, 0.2, 0.3, 0.4],
}

# A body from x [B,4,T] to y, its opset, and the opsets that it must reach.
CONVERSIONS = [
    (
        "a = ReduceMean(x, i1)  b = ReduceSum<keepdims=0>(a, i1)  c = Unsqueeze(b, i1)  y = Squeeze(c, i1)",
        18,
        [17, 12, 7, 22],
    ),
    ("a = ReduceMax<axes=[1]>(x)  b = Unsqueeze<axes=[0]>(a)  y = ReduceSum<axes=[0]>(b)", 9, [13, 18]),
    ("a = Clip(x, low)  b = Pad(a, pads, low)  y = Slice(b, i1, i_1, i2)", 13, [10, 9]),
    (
        "a = Clip<max=0.5>(x)  b = Pad<pads=[0,0,1,0,0,0], value=2.0>(a)  y = Slice<starts=[1], ends=[5], axes=[2]>(b)",
        9,
        [11, 20],
    ),
    ("y = Softmax<axis=1>(x)", 11, [13]),
    ("y = Softmax<axis=1>(x)", 13, [11]),
    ("a = LogSoftmax(x)  y = Softmax(a)", 13, [9]),
    ("y, rest = Split<axis=2, num_outputs=2>(x)", 18, [17]),
    ("y, rest = Split<axis=1, num_outputs=2>(x)", 18, [11]),
    ("y, rest = Split<axis=1>(x)", 11, [18]),
    ("h = Transpose<perm=[0,2,1]>(x)  n = LayerNormalization(h, v, v)  y = Gelu(n)", 20, [19, 16, 11]),
    ('a = Gelu<approximate="tanh">(x)  b = HardSwish(a)  y = Mish(b)', 20, [13]),
    (
        (
            "s = Shape<start=1>(x)  r = ReduceMax<keepdims=0, axes=[0]>(x)  "
            "a = Reshape<allowzero=1>(r, s)  y = CastLike(a, x)"
        ),
        17,
        [13],
    ),
    ('y = Resize<mode="linear">(x, "", scales)', 18, [11]),
    ('y = Upsample<mode="nearest">(x, scales)', 9, [7, 10, 13]),
    ("y = Upsample<scales=[1.0, 1.0, 2.0]>(x)", 7, [9, 11]),
    ("a = Flatten(x)  y = Gemm<transB=1, beta=2.0>(a, a)", 13, [9]),
    ("a = Unsqueeze(x, i_1)  y = DFT(a, n8)", 20, [17]),
    ("a = Unsqueeze(x, i_1)  y = DFT(a)", 17, [20]),
    ("y, i = TopK<k=2, axis=1>(x)", 9, [13]),
    ("y = Pad(x, two_pads, low, ends)", 18, [17, 10]),
    ('s = Shape<start=1>(x)  y = Pad<mode="edge">(x, s, "", i_1)', 18, [17]),
    ('y = Resize<axes=[-1]>(x, "", twice)', 18, [17, 11]),
    ('y = Resize<axes=[1]>(x, "", "", i2)', 18, [13]),
    ('y = Resize<mode="nearest">(x, shrink)', 10, [11]),
    ("y = ReduceSum<noop_with_empty_axes=1>(x, i1)", 18, [12]),
    ("q = QuantizeLinear<axis=2>(x, step)  y = DequantizeLinear<axis=2>(q, step)", 13, [10]),
]


def graph(body, opset):
    text = f"g (float[B,4,T] x) => (float[] y) {{ {body} }}"
    read = {name for node in model(text).graph.node for name in node.input}
    return model(text, opset, **{name: array for name, array in WEIGHTS.items() if name in read})


def context_for(opset):
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    return context


def opset_of(source):
    return next(entry.version for entry in as_proto(source).opset_import if not entry.domain)


@pytest.mark.parametrize(
    ("body", "source", "target"), [(b, s, t) for b, s, targets in CONVERSIONS for t in targets]
)
def test_conversions(body, source, target):
    assert opset_of(check_pass(f"set-opset:{target}", graph(body, source)).model) == target


@pytest.mark.parametrize(
    ("body", "source", "target", "cause"),
    [
        ("a = Unsqueeze(x, i_1)  y = DFT(a)", 17, 16, "DFT node.*does not have the operator"),
        ('y = Pad<mode="wrap">(x, pads)', 19, 18, "Pad node.*no mode 'wrap'"),
        ("low2 = ReduceMin<keepdims=0>(x)  y = Clip(x, low2)", 13, 10, "Clip node.*min must be constant"),
        ("y = Slice(x, i1, i_1, i2, i2)", 13, 9, "Slice node.*other inputs"),
        ("a = Cast<to=7>(x)  b = Max(a, a)  y = Cast<to=1>(b)", 13, 11, "Max node.*no int64"),
        ("q = Cast<to=3>(x)  y = DequantizeLinear(q, steps)", 13, 12, "DequantizeLinear node.*one scale"),
        ("q = QuantizeLinear(x, steps)  y = Cast<to=1>(q)", 13, 11, "QuantizeLinear node.*one scale"),
        ("y = Max(x, low)", 8, 7, "Max node.*does not broadcast"),
        ("y = Mod(x, step)", 28, 27, "Mod node.*fmod=1"),
        ("y = HammingWindow(n8)", 29, 28, "HammingWindow node.*alpha is always"),
        ("w = Unsqueeze(v, i1)  y = Gemm(x, w)", 29, 28, "Gemm node.*only matrices"),
        ('y = Resize<mode="nearest">(x, mixed)', 10, 11, "Resize node.*rounds up"),
        (
            "h = Cast<to=10>(v)  y = BatchNormalization(x, h, h, v, v)",
            15,
            14,
            "cannot mix float32 and float16",
        ),
        ("s = Squeeze(x)  y = ReduceSum<axes=[-1]>(s)", 11, 10, "ReduceSum node.*rank is unknown"),
    ],
)
def test_it_fails_naming_the_operator(body, source, target, cause):
    with pytest.raises(gsurg.CheckError, match=cause):
        gsurg.apply(graph(body, source), [f"set-opset:version={target}"], verify=False)


@pytest.mark.parametrize("target", [10, 9, 7])
@pytest.mark.parametrize(
    "body",
    [
        "a = Unsqueeze(x, i_1)  b = ReduceMean<axes=[-2]>(a)  y = Squeeze(b, i_1)",
        "a, b = Split<axis=-2>(x)  c = Concat<axis=-1>(a, b)  y = Flatten<axis=-1>(c)",
        "a = Softmax<axis=-2>(x)  b = LogSoftmax(a)  y = Slice(b, i1, i2, i_1)",
        "a = Gather<axis=-2>(x, n_1)  y = Gather<axis=-1>(a, ends)",
        "a, i = TopK<axis=-2>(x, i2)  b = ArgMax<axis=-2>(a)  y = Cast<to=1>(b)",
    ],
)
def test_no_axis_or_index_is_negative_before_opset_11(body, target):
    source = graph(body, 13)
    result = as_proto(gsurg.apply(source, [f"set-opset:{target}"], verify=False).model)
    constants = {each.name: each for each in result.graph.initializer}
    constants |= {
        node.output[0]: node.attribute[0].t for node in result.graph.node if node.op_type == "Constant"
    }
    for node in result.graph.node:
        onnx.checker.check_node(node, context_for(target))
        assert (
            node.op_type != "Constant"
            or target >= 9
            or node.attribute[0].t.data_type == onnx.TensorProto.FLOAT
        )
        listed = [onnx.helper.get_attribute_value(a) for a in node.attribute if a.name in ("axis", "axes")]
        names = {"Gather": node.input[1:], "Slice": node.input[3:4]}.get(node.op_type, ())
        listed += [onnx.numpy_helper.to_array(constants[name]) for name in names if name in constants]
        assert all(np.min(each) >= 0 for each in listed), node
    for length in (2, 5):
        x = noise(2, 4, length)
        np.testing.assert_allclose(run(result, x=x)["y"], run(source, x=x)["y"], rtol=1e-5, strict=True)


@pytest.mark.parametrize(("source", "target"), [(18, 19), (19, 18), (9, 22), (22, 9)])
@pytest.mark.parametrize("pads", ["", ", pads=[1,0]"])
def test_an_average_keeps_its_values_on_inputs_shorter_than_its_kernel(pads, source, target):
    pool = graph(f"y = AveragePool<count_include_pad=1, kernel_shape=[5], strides=[4]{pads}>(x)", source)
    result = gsurg.apply(pool, [f"set-opset:{target}"], verify=False).model
    for length in range(2, 12):
        x = noise(2, 4, length)
        np.testing.assert_allclose(run(result, x=x)["y"], run(pool, x=x)["y"], rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    "settings",
    [
        "kernel_shape=[4], strides=[3]",
        "count_include_pad=1, kernel_shape=[4]",
        "count_include_pad=1, kernel_shape=[3], strides=[2], pads=[1,1]",
    ],
)
def test_an_average_that_no_length_changes_stays_one_node(settings):
    assert ops(check_pass("set-opset:19", graph(f"y = AveragePool<{settings}>(x)", 18)).model) == [
        "AveragePool"
    ]


def test_the_short_average_of_the_cases():
    result = gsurg.apply(cases.load("short-average-pool").path, ["set-opset:19"]).model
    assert [run(result, x=np.ones((1, 1, length), np.float32))["y"].item() for length in (2, 3)] == [
        0.5,
        0.75,
    ]


def test_the_pad_with_axes_of_the_cases():
    result, x = check_pass("set-opset:17", cases.load("pad-with-axes").path).model, noise(1, 2, 3)
    assert ops(result) == ["Pad"]
    np.testing.assert_array_equal(run(result, x=x)["y"], np.pad(x, [(0, 0), (0, 0), (1, 2)]))


def test_a_hamming_window_keeps_its_coefficients():
    source = graph("y = HammingWindow(n8)", 17)
    raised = gsurg.apply(source, ["set-opset:29"], verify=False).model
    [window] = ReferenceEvaluator(as_proto(raised)).run(None, {"x": noise(1, 4, 1)})
    np.testing.assert_allclose(window, run(source, x=noise(1, 4, 1))["y"], rtol=1e-5)
    assert opset_of(gsurg.apply(raised, ["set-opset:17"], verify=False).model) == 17


def test_a_real_export_goes_down_once_its_istft_is_gone():
    result = gsurg.apply(VOC, ["strip-istft", "set-opset:version=13"]).model
    onnx.checker.check_model(as_proto(result), full_check=True)
    assert opset_of(result) == 13 and result.metadata_props["sample_rate"] == "24000"


@pytest.mark.hub
@pytest.mark.slow
def test_minilm_goes_up_and_then_fuses():
    result = gsurg.apply(hub.fetch("minilm"), ["set-opset:version=20", "optimize"]).model
    counts = [sum(node.op_type == op for node in result.graph) for op in ("LayerNormalization", "Gelu")]
    assert counts == [13, 6]
