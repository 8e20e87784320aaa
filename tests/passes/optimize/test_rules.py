"""Each rule on what it must rewrite, and on the near misses that it must leave."""

import numpy as np
import pytest

import gsurg
from gsurg.testing import check_pass
from support import cases
from support.onnx_tools import model, noise, ops, run

FAR = 2**63 - 1
WEIGHTS = {
    **{f"i{n}".replace("-", "_"): [n] for n in (-3, -2, -1, 0, 1, 2, 3, 4)},
    "far": [FAR],
    "n0": 0,
    "n1": 1,
    "n2": 2,
    "yes": True,
    "zero": 0.0,
    "one": 1.0,
    "two": 2.0,
    "three": 3.0,
    "half": 0.5,
    "eps": 1e-5,
    "tiny": 1e-9,
    "nearly": 1.000001,
    "root2": 2**0.5,
    "tanh_scale": 0.7978845608,
    "cubic": 0.044715,
    "ones": np.ones((2, 1, 1, 1)),
    "w": noise(4, 4, 3),
    "wg": noise(4, 2, 3),
    "m": noise(4, 4),
    "v": noise(4),
    "u": noise(4, seed=1),
    "col": noise(4, 1),
    "var": np.float32([1, 2, 3, 4]),
    "time_pads": [0, 0, 1, 0, 0, 2],
    "channel_pads": [0, 1, 0, 0, -1, 0],
    "no_pads": [0] * 6,
}
SIZE = "s = Shape(x)  b = Gather(s, i0)  t = Gather(s, i2)"
CENTERED = "mean = ReduceMean(h, i_1)  d = Sub(h, mean)"
NORMALIZED = (
    "q = Pow(d, two)  variance = ReduceMean(q, i_1)  p = Add(variance, eps)  r = Sqrt(p)  n = Div(d, r)"
)
LAST = "h = Transpose<perm=[0,2,1]>(x)"

# Each is a body from x [B,4,T] to y, and the operators that must be left.
REWRITES = {
    "neutral operands": (
        "a = Add(x, zero)  b = Mul(one, a)  c = Div(b, one)  d = Pow(c, one)  y = Relu(d)",
        "Relu",
    ),
    "other no-ops": (
        (
            "a = Dropout(x)  b = Pad(a, no_pads)  c = Slice(b, i0, far, i2)  d = Concat<axis=0>(c)  "
            "e = Where(yes, d, zero)  y = Relu(e)"
        ),
        "Relu",
    ),
    "double negation": ("a = Neg(x)  b = Neg(a)  c = Relu(b)  y = Relu(c)", "Relu"),
    "common subexpressions": (
        "a = Exp(x)  b = Exp(x)  c = Add(a, x)  d = Add(x, b)  y = Mul(c, d)",
        "Exp Add Mul",
    ),
    "dead nodes": ("a = Exp(x)  b = RandomNormalLike(a)  y = Relu(x)", "Relu"),
    "transposes": ("a = Transpose<perm=[1,2,0]>(x)  y = Transpose<perm=[1,0,2]>(a)", "Transpose"),
    "transposes around an activation": (f"{LAST}  a = Tanh(h)  y = Transpose<perm=[0,2,1]>(a)", "Tanh"),
    "views that cancel": (
        "a = Unsqueeze(x, i1)  b = Transpose<perm=[0,2,1,3]>(a)  c = Squeeze(b, i2)  y = Relu(c)",
        "Relu",
    ),
    "unsqueezes": ("a = Unsqueeze(x, i0)  y = Unsqueeze(a, i_1)", "Unsqueeze"),
    "a reshape to the sizes that it has": (
        f"{SIZE}  l = Concat<axis=0>(b, i4, t)  a = Reshape(x, l)  y = Relu(a)",
        "Relu",
    ),
    "splitting heads": (
        f"{SIZE}  {LAST}  l = Concat<axis=0>(b, t, i2, i2)  y = Reshape(h, l)",
        "Transpose Reshape",
    ),
    "pad arithmetic": (
        (
            f"{SIZE}  l = Concat<axis=0>(i0, t, i0, i0, i0, i0)  k = Concat<axis=0>(i3, i2)  "
            "pairs = Reshape(l, k)  f = Transpose(pairs)  a = Reshape(f, i_1)  y = Pad(x, a)"
        ),
        "Shape Concat Pad",
    ),
    "a slice to a measured end": (f"{SIZE}  y = Slice(x, i1, t, i2)", "Slice"),
    "slices on one axis": ("a = Slice(x, i2, far, i2)  y = Slice(a, i0, i_2, i2)", "Slice"),
    "slices on two axes": ("a = Slice(x, i_2, far, i2)  y = Slice(a, i1, i3, i1)", "Slice"),
    "slices that divide an axis": (
        "a = Slice(x, i2, far, i1)  b = Slice(x, i0, i2, i1)  y = Sub(a, b)",
        "Split Sub",
    ),
    "a slice of a concat": ("a = Exp(x)  b = Concat<axis=1>(x, a)  y = Slice(b, i4, far, i1)", "Exp"),
    "a sequence": (
        "q = SplitToSequence<axis=1>(x, n2)  a = SequenceAt(q, n0)  b = SequenceAt(q, n1)  y = Sub(a, b)",
        "Split Sub",
    ),
    "a sequence of any length": ("q = SplitToSequence<axis=2>(x, n2)  y = SequenceAt(q, n1)", "Slice"),
    "a sequence built by hand": (
        "e = SequenceEmpty()  a = SequenceInsert(e, x)  b = SequenceInsert(a, x)  y = ConcatFromSequence<axis=2>(b)",
        "Concat",
    ),
    "a widening cast": ("a = Cast<to=11>(x)  b = CastLike(a, x)  y = Relu(b)", "Relu"),
    "a needless expand": ("s = Shape(x)  a = Expand(col, s)  y = Mul(x, a)", "Mul"),
    "a constant branch": (
        (
            "s = Shape(x)  c = Gather(s, n1)  big = Greater(c, n2)  "
            "y = If(big) <then_branch = a () => (float[B,4,T] p) { p = Exp(x) }, "
            "else_branch = b () => (float[B,4,T] q) { q = Neg(x) }>"
        ),
        "Exp",
    ),
    "pad, conv, batch norm and scales": (
        (
            "p = Pad(x, time_pads)  k = Mul(p, half)  c = Conv<strides=[2]>(k, w)  "
            "n = BatchNormalization(c, v, u, v, var)  a = Mul(n, col)  y = Sub(a, col)"
        ),
        "Conv",
    ),
    "a grouped transposed conv": (
        "c = ConvTranspose<group=2>(x, wg, u)  y = BatchNormalization(c, v, u, v, var)",
        "ConvTranspose",
    ),
    "a layer scale": (f"{LAST}  a = MatMul(h, m)  b = Add(v, a)  y = Mul(u, b)", "Transpose MatMul Add"),
    "gemm": (
        "f = ReduceMax<keepdims=0>(x, i2)  a = MatMul(f, m)  b = Add(a, v)  y = BatchNormalization(b, v, u, v, var)",
        "ReduceMax Gemm",
    ),
    "gemm with all its attributes": (
        (
            "f = ReduceMax<keepdims=0>(x, i2)  a = Gemm<alpha=0.5, beta=3.0, transB=1>(f, m, v)  "
            "b = Mul(a, u)  y = Add(b, u)"
        ),
        "ReduceMax Gemm",
    ),
    "layer norm": (
        f"{LAST}  {CENTERED}  {NORMALIZED}  a = Mul(n, v)  y = Add(a, u)",
        "Transpose LayerNormalization",
    ),
    "instance norm": (
        f"h = Conv(x, w)  {CENTERED}  {NORMALIZED}  y = Mul(n, col)",
        "Conv InstanceNormalization",
    ),
    "gelu": ("a = Div(x, root2)  e = Erf(a)  p = Add(e, one)  h = Mul(x, half)  y = Mul(p, h)", "Gelu"),
    "gelu by tanh": (
        (
            "c = Pow(x, three)  k = Mul(cubic, c)  s = Add(x, k)  a = Mul(s, tanh_scale)  t = Tanh(a)  "
            "p = Add(one, t)  h = Mul(x, p)  y = Div(h, two)"
        ),
        "Gelu",
    ),
}

NEAR_MISSES = {
    "an epsilon": "y = Add(x, tiny)",
    "nearly one": "y = Mul(x, nearly)",
    "a one that broadcasts": "y = Mul(x, ones)",
    "zero minus": "y = Sub(zero, x)",
    "times zero, which keeps NaN": "y = Mul(x, zero)",
    "two noises": "a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)",
    "different attributes": "a = LeakyRelu<alpha=0.1>(x)  b = LeakyRelu<alpha=0.2>(x)  y = Sub(a, b)",
    "a cast that truncates": "a = Cast<to=7>(x)  y = Cast<to=1>(a)",
    "a cast that rounds": "a = Cast<to=10>(x)  y = Cast<to=1>(a)",
    "a slice that only short inputs fill": "y = Slice(x, i0, i4, i2)",
    "slices that clamp differently": "a = Slice(x, i_3, far, i2)  y = Slice(a, i1, far, i2)",
    "slices that overlap": "a = Slice(x, i0, i3, i1)  b = Slice(x, i1, far, i1)  y = Sub(a, b)",
    "a reordered split": "a, b = Split<axis=1, num_outputs=2>(x)  y = Concat<axis=1>(b, a)",
    "a reshape whose -1 would fail on an empty batch": (
        "b = Shape<end=1>(x)  t = Shape<start=2>(x)  l = Concat<axis=0>(b, i2, i2, t)  y = Reshape(x, l)"
    ),
    "a reshape whose -1 needs allowzero on an empty batch": (
        "b = Shape<end=1>(x)  l = Concat<axis=0>(b, i_1)  y = Reshape<allowzero=1>(x, l)"
    ),
    "a reflecting pad": 'p = Pad<mode="reflect">(x, time_pads)  y = Conv(p, w)',
    "a pad with ones": "p = Pad(x, time_pads, one)  y = Conv(p, w)",
    "a pad of the channels": "p = Pad(x, channel_pads)  y = Conv(p, w)",
    "a conv that is read twice": "c = Conv(x, w)  a = Mul(c, col)  y = Sub(a, c)",
    "a shift before a padded conv": "a = Add(x, half)  y = Conv<pads=[1,1]>(a, w)",
    "a scale along time": "h = Slice(x, i0, i4, i2)  c = Conv<pads=[1,1]>(h, w)  y = Mul(c, v)",
    "a norm over the channels": (
        "mean = ReduceMean(x, i1)  d = Sub(x, mean)  q = Pow(d, two)  s = ReduceMean(q, i1)  "
        "p = Add(s, eps)  r = Sqrt(p)  y = Div(d, r)"
    ),
    "epsilon outside the root": (
        f"{LAST}  {CENTERED}  q = Pow(d, two)  s = ReduceMean(q, i_1)  r = Sqrt(s)  p = Add(r, eps)  "
        "y = Div(d, p)"
    ),
    "a gelu with another scale": "a = Div(x, two)  e = Erf(a)  p = Add(e, one)  h = Mul(x, half)  y = Mul(p, h)",
}


def graph(body, opset=20):
    source = model(f"g (float[B,4,T] x) => (float[] y) {{ {body} }}", opset)
    nodes = source.graph.node
    free = {name for node in nodes for name in node.input} - {name for node in nodes for name in node.output}
    weights = {name: array for name, array in WEIGHTS.items() if name in free}
    return model(f"g (float[B,4,T] x) => (float[] y) {{ {body} }}", opset, **weights)


@pytest.mark.parametrize("name", REWRITES)
def test_rewrites(name):
    body, left = REWRITES[name]
    assert ops(check_pass("optimize", graph(body)).model) == left.split()


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    check_pass("optimize", graph(NEAR_MISSES[name]), changes=False)


@pytest.mark.parametrize("pass_name", ["optimize", "fuse"])
def test_a_norm_of_nothing_gives_nothing(pass_name):
    result = gsurg.apply(cases.load("norm-of-nothing").path, [pass_name], verify=False).model
    assert "InstanceNormalization" not in ops(result)
    assert run(result, x=noise(1, 2, 0))["y"].shape == (1, 2, 0)


@pytest.mark.parametrize(
    ("before", "after", "is_safe"),
    [
        ("h = Slice(x, i1, far, i2)", "y = Relu(n)", False),
        ("c = Conv<pads=[1,1]>(x, w)  h = Slice(c, i1, far, i2)", "y = Relu(n)", False),
        ("h = MaxPool<kernel_shape=[2], strides=[1]>(x)", "y = Relu(n)", False),
        ("c = Conv<pads=[2,2]>(x, w)  top = ReduceMax(c, i2)  h = Add(x, top)", "y = Relu(n)", False),
        ("h = Relu(x)", "y = Conv<pads=[1,1]>(n, w)", False),
        ("h = Pad(x, time_pads)", "y = Relu(n)", True),
        ("c = Conv<pads=[1,1]>(x, w)  h = Add(x, c)", "y = Relu(n)", True),
        ("c = ConvTranspose<strides=[2]>(x, w)  h = Concat<axis=2>(c, c)", "y = Relu(n)", True),
    ],
)
def test_instance_normalization_is_written_only_where_its_input_cannot_be_empty(before, after, is_safe):
    body = f"{before}  {CENTERED}  {NORMALIZED}  {after}"
    result = gsurg.apply(graph(body), ["optimize"], verify=False)
    assert ("InstanceNormalization" in ops(result.model)) == is_safe
    assert is_safe or "its length may be 0" in result.report["stages"][1]["declined"][0]["reason"]


def test_only_operators_of_the_models_opset():
    result = check_pass("optimize", graph(REWRITES["gelu"][0], opset=18), changes=False)
    assert "Gelu needs opset 20" in result.report["stages"][1]["declined"][0]["reason"]


@pytest.mark.parametrize("shapes", [("N", "M"), ("?", "?")])
def test_either_of_two_sizes_may_be_the_one_that_broadcasts(shapes):
    text = "g (float[{}] a, float[{}] b) => (float[K] y) {{ c = Add(a, b)  s = Shape(c)  y = Expand(a, s) }}"
    samples = [{"a": noise(n), "b": noise(m)} for n, m in ((1, 5), (5, 1), (5, 5))]
    assert "Expand" in ops(
        check_pass("optimize", model(text.format(*shapes)), inputs=samples, changes=None).model
    )


def test_stale_shapes_in_the_file_are_not_believed():
    source = model("g (float[N] x) => (int64[1] y) <float[7] t> { t = Relu(x)  y = Shape(t) }")
    assert "Shape" in ops(gsurg.apply(source, ["optimize"], verify=False).model)


def test_a_loop_body_is_optimized_without_assuming_its_shapes():
    source = model(
        """g (float[N] x) => (float[M] y) {
            y = Loop(n, "", x) <body = b (int64 i, bool go, float[N] state) => (bool more, float[M] next) {
                more = Identity(go)  same = Identity(state)  s = Shape(same)  flat = Reshape(same, s)
                k = Add(one, one)  scaled = Mul(flat, k)  next = Concat<axis=0>(scaled, x) }> }""",
        n=3,
        one=1.0,
    )
    [loop] = check_pass("optimize", source).model.graph.node
    assert "Add" not in [node.op_type for node in loop.attribute[0].g.node]


def test_the_report_names_the_rules(tmp_path):
    gsurg.apply(graph(REWRITES["gelu"][0]), ["optimize"], run_dir=tmp_path)
    assert '"rules":["gelu"]' in (tmp_path / "stages" / "01-optimize.json").read_text()


def test_the_last_factor_of_a_gelu_stays_out_of_the_next_layer():
    body = "a = Div(x, root2)  e = Erf(a)  p = Add(e, one)  h = Mul(x, p)  s = Mul(h, half)  y = MatMul(s, w)"
    numbers = {"root2": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    source = model(f"g (float[B,8] x) => (float[B,8] y) {{ {body} }}", w=noise(8, 8), **numbers)
    check_pass("optimize", source, changes=False)
