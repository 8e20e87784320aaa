"""Spellings of attention and of rotary embedding, and near misses."""

import numpy as np
import pytest

from support.fusing import assert_same, fuse
from support.onnx_tools import model, noise

LOWEST = float(np.finfo(np.float32).min)
PRODUCT = "kt = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, kt)"
MIX = "p = Softmax<axis=-1>(z)  y = MatMul(p, v)"


def attention(body, mask="float[B,1,S,T] m", heads=4, width=8, outputs="", opset=18, **weights):
    inputs = f"float[B,4,S,8] q, float[B,{heads},T,8] k, float[B,{heads},T,{width}] v, {mask}"
    return model(f"g ({inputs}) => (float[B,4,S,{width}] y{outputs}) {{ {body} }}", opset, **weights)


def given(mask, heads=4, width=8):
    return {
        "q": noise(2, 4, 3, 8),
        "k": noise(2, heads, 5, 8, seed=1),
        "v": noise(2, heads, 5, width, seed=2),
    } | {"m": mask}


def repeated(name, width=8):
    """Each of two heads twice in a row."""
    return f"""{name}1 = Unsqueeze({name}, two)  {name}2 = Expand({name}1, twice)
        {name}3 = Reshape({name}2, merged{width})"""


REPEATING = {"two": [2], "twice": [1, 1, 2, 1, 1], "merged8": [0, 4, -1, 8], "merged6": [0, 4, -1, 6]}
MASKS = {
    "float[B,1,S,T]": (2, 1, 3, 5),
    "float[B,4,S,T]": (2, 4, 3, 5),
    "float[1,4,1,T]": (1, 4, 1, 5),
    "float[B,1,1,T]": (2, 1, 1, 5),
    "float[B,1,R,T]": (2, 1, 1, 5),
    "float[B,1,S,1]": (2, 1, 3, 1),
    "float[S,T]": (3, 5),
    "float[T]": (5,),
}


@pytest.mark.parametrize("width", [8, 6])
@pytest.mark.parametrize("declared", MASKS)
def test_grouped_heads_honour_a_mask_of_any_shape(declared, width):
    body = f"""{repeated("k")}  {repeated("v", width)}  kt = Transpose<perm=[0,1,3,2]>(k3)
        s = MatMul(q, kt)  z = Add(s, m)  p = Softmax<axis=-1>(z)  y = MatMul(p, v3)"""
    source = attention(body, f"{declared} m", 2, width, **REPEATING)
    fused = fuse(source)
    [node] = (node for node in fused.model.graph.node if node.op_type == "MultiHeadAttention")
    assert {each.name: each.i for each in node.attribute}["num_heads"] == 2
    assert_same(source, fused, given(3 * noise(*MASKS[declared]), 2, width))


def test_heads_that_alternate_are_not_taken_for_groups():
    body = """k1 = Tile(k, twice)  v1 = Tile(v, twice)  kt = Transpose<perm=[0,1,3,2]>(k1)
        s = MatMul(q, kt)  z = Add(s, m)  p = Softmax<axis=-1>(z)  y = MatMul(p, v1)"""
    source = attention(body, heads=2, twice=[1, 2, 1, 1])
    fused = fuse(source)
    assert fused.ops["MultiHeadAttention"] == 1
    assert_same(source, fused, given(noise(2, 1, 3, 5), 2))


@pytest.mark.parametrize("heads", [1, 4])
@pytest.mark.parametrize(
    "scores",
    [
        "a = Div(s, c)  z = Add(m, a)",
        "a = Add(s, m)  z = Mul(c, a)",
        "a = Sub(s, m)  b = Mul(a, c)  z = Add(b, m)",
        "keep = Greater(m, zero)  z = Where(keep, s, lowest)",
        "drop = Greater(m, zero)  a = Add(s, m)  b = Where(drop, lowest, a)  z = Div(b, c)",
    ],
)
def test_scales_and_masks_in_any_order(scores, heads):
    source = attention(f"{PRODUCT} {scores} {MIX}", heads=heads, c=2.5, zero=0.0, lowest=LOWEST)
    fused, mask = fuse(source), noise(2, 1, 3, 5)
    mask[0, 0, 0], mask[0, 0, 1] = -1, 1  # rows that see nothing, whichever way the mask is read
    assert "Softmax" not in fused.ops
    assert_same(source, fused, given(mask, heads))


def test_a_row_of_minus_infinity_keeps_its_guard():
    guard = "p = Softmax<axis=-1>(z)  bad = IsNaN(p)  w = Where(bad, zero, p)  y = MatMul(w, v)"
    source, mask = attention(f"{PRODUCT} z = Add(s, m) {guard}", zero=0.0), noise(2, 1, 3, 5)
    mask[0, 0, 1] = mask[1, 0, 2, :2] = -np.inf
    fused = fuse(source)
    assert "Softmax" not in fused.ops
    assert_same(source, fused, given(mask))


def test_three_axes_are_one_head():
    source = model(
        """g (float[N,S,8] q, float[N,8,T] k, float[N,T,6] v, float[S,T] m) => (float[N,S,6] y) {
            s = MatMul(q, k)  z = Add(s, m)  p = Softmax<axis=2>(z)  y = MatMul(p, v) }""",
        opset=11,
    )
    fused = fuse(source)
    assert fused.ops["MultiHeadAttention"] == 1
    assert_same(
        source, fused, {"q": noise(4, 3, 8), "k": noise(4, 8, 5), "v": noise(4, 5, 6), "m": noise(3, 5)}
    )


@pytest.mark.parametrize(
    ("body", "outputs", "reason"),
    [
        (f"z = Add(s, m) {MIX}", ", float[B,4,S,T] p", "weights are used elsewhere"),
        (f"z = Add(s, m) {MIX}", ", float[B,4,S,T] s", "or are used elsewhere"),
        (f"a = Tanh(s)  z = Add(a, m) {MIX}", "", "more than a scaled product"),
        (f"z = Sub(m, s) {MIX}", "", "more than a scaled product"),
        (f"z = Mul(s, m) {MIX}", "", "other than one constant"),
        (f"keep = Greater(m, zero)  z = Where(keep, s, mild) {MIX}", "", "too small to be added"),
        ("z = Add(s, m)  p = Softmax<axis=2>(z)  y = MatMul(p, v)", "", "over the last"),
    ],
)
def test_near_misses_stay_and_say_why(body, outputs, reason):
    source = attention(f"{PRODUCT} {body}", outputs=outputs, zero=0.0, mild=-1e4)
    fused = fuse(source)
    assert "MultiHeadAttention" not in fused.ops
    assert reason in fused.reasons
    assert_same(source, fused, given(noise(2, 1, 3, 5)))


def test_keys_shared_across_the_batch_stay():
    source = model(
        f"""g (float[B,4,S,8] q, float[1,4,T,8] k, float[1,4,T,8] v) => (float[B,4,S,8] y) {{
            {PRODUCT} z = Identity(s) {MIX} }}"""
    )
    assert "shared across the batch" in fuse(source).reasons


@pytest.mark.parametrize(
    ("heads", "rows", "mask", "result"), [(1, "S", "1,3,S,T", "B,3,S,8"), (4, 1, "1,1,5,T", "B,4,5,8")]
)
def test_scores_that_the_mask_enlarges_stay(heads, rows, mask, result):
    source = model(
        f"""g (float[B,{heads},{rows},8] q, float[B,{heads},T,8] k, float[B,{heads},T,8] v, float[{mask}] m)
            => (float[{result}] y) {{ {PRODUCT} z = Add(s, m) {MIX} }}"""
    )
    assert "than its scores" in fuse(source).reasons


def test_a_cache_that_the_mask_is_made_from_keeps_its_concat():
    source = model(
        """g (float[B,4,S,8] q, float[B,S,4,8] x, float[B,4,P,8] pk, float[B,4,P,8] pv)
            => (float[B,4,S,8] y, float[B,4,T,8] k, float[B,4,T,8] v) {
            new = Transpose<perm=[0,2,1,3]>(x)  k = Concat<axis=2>(pk, new)  v = Concat<axis=2>(pv, new)
            m = ReduceMax<keepdims=0>(v, axes)  kt = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, kt)
            z = Add(s, m)  p = Softmax<axis=-1>(z)  y = MatMul(p, v) }""",
        axes=[0, 1, 3],
    )
    fused = fuse(source)
    assert fused.ops["MultiHeadAttention"] == 1
    past = {"pk": noise(2, 4, 5, 8), "pv": noise(2, 4, 5, 8, seed=1)}
    assert_same(source, fused, {"q": noise(2, 4, 3, 8), "x": noise(2, 3, 4, 8)} | past)


def rotary(angles, axes="B,4,S,8", table="1,1,S,4", turned="n, a", **weights):
    return model(
        f"""g (float[{axes}] x, float[{table}] f) => (float[{axes}] y) {{
            {angles}  cos = Cos(e)  sin = Sin(e)  a, b = Split<axis=-1, num_outputs=2>(x)  n = Neg(b)
            r = Concat<axis=-1>({turned})  u = Mul(cos, x)  w = Mul(r, sin)  y = Add(w, u) }}""",
        **weights,
    )


@pytest.mark.parametrize(
    ("axes", "table"),
    [("B,4,S,8", "1,1,S,4"), ("B,4,S,8", "B,1,S,4"), ("B,4,S,8", "S,4"), ("B,S,4,8", "B,S,1,4")],
)
def test_rotary_embedding_in_either_layout(axes, table):
    def sized(names):
        return [{"B": 2, "S": 3}.get(each) or int(each) for each in names.split(",")]

    source = rotary("e = Concat<axis=-1>(f, f)", axes, table)
    fused = fuse(source)
    assert fused.ops["RotaryEmbedding"] == 1
    assert_same(source, fused, {"x": noise(*sized(axes)), "f": 9 * noise(*sized(table), seed=1)})


@pytest.mark.parametrize("equal", [True, False])
def test_rotary_angles_from_a_stored_table(equal):
    half = noise(50, 4)
    lookup = "m = ArgMax<axis=-1, keepdims=0>(f)  e = Gather(rows, m)"
    source = rotary(lookup, rows=np.hstack([half, half if equal else half[:, ::-1]]))
    fused = fuse(source)
    assert fused.ops["RotaryEmbedding"] == equal
    assert ("same angles" in fused.reasons) != equal
    assert_same(source, fused, {"x": noise(2, 4, 3, 8), "f": noise(1, 1, 3, 4)})


@pytest.mark.parametrize("turned", ["a, n", "b, a"])
def test_another_turn_is_no_rotary_embedding(turned):
    assert "RotaryEmbedding" not in fuse(rotary("e = Concat<axis=-1>(f, f)", turned=turned)).ops
