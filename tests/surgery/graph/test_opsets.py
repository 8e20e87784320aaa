"""set-opset, up and down."""

import onnx
import pytest

import gsurg
from gsurg.testing import check_pass
from support import hub
from support.onnx_tools import VOC, as_proto, model, noise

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
    ('y = Upsample<mode="nearest">(x, scales)', 9, [10, 13]),
    ("a = Unsqueeze(x, i_1)  y = DFT(a, n8)", 20, [17]),
    ("a = Unsqueeze(x, i_1)  y = DFT(a)", 17, [20]),
    ("y, i = TopK<k=2, axis=1>(x)", 9, [13]),
]


def graph(body, opset):
    text = f"g (float[B,4,T] x) => (float[] y) {{ {body} }}"
    read = {name for node in model(text).graph.node for name in node.input}
    return model(text, opset, **{name: array for name, array in WEIGHTS.items() if name in read})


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
    ],
)
def test_it_fails_naming_the_operator(body, source, target, cause):
    with pytest.raises(gsurg.CheckError, match=cause):
        gsurg.apply(graph(body, source), [f"set-opset:version={target}"], verify=False)


def test_a_real_export_goes_down_once_its_istft_is_gone():
    result = gsurg.apply(VOC, ["strip-istft", "set-opset:version=13"]).model
    onnx.checker.check_model(as_proto(result), full_check=True)
    assert opset_of(result) == 13 and result.metadata_props["sample_rate"] == "24000"


@pytest.mark.hub
def test_minilm_goes_up_and_then_fuses():
    result = gsurg.apply(hub.fetch("minilm"), ["set-opset:version=20", "optimize"]).model
    counts = [sum(node.op_type == op for node in result.graph) for op in ("LayerNormalization", "Gelu")]
    assert counts == [13, 6]
