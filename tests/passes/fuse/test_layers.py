"""Norms, GELU and projections; options and targets."""

import numpy as np
import pytest

import gsurg
from support.fusing import assert_same, fuse
from support.onnx_tools import model, noise

SKIP_RMS = "SkipSimplifiedLayerNormalization"
POWER = "p = Mul(x, x)  m = ReduceMean(p, last)  e = Add(epsilon, m)"
NUMBERS = {"last": [-1], "epsilon": 0.3, "one": 1.0, "root": -0.5, "gain": noise(8, seed=3)}


@pytest.mark.parametrize("opset", [18, 23])
@pytest.mark.parametrize("shape", [(3, 8), (2, 3, 8), (2, 3, 4, 8)])
@pytest.mark.parametrize(
    "ending",
    [
        "r = Sqrt(e)  y = Div(x, r)",
        "r = Sqrt(e)  i = Reciprocal(r)  n = Mul(i, x)  y = Mul(gain, n)",
        "r = Sqrt(e)  i = Div(one, r)  n = Mul(x, i)  y = Mul(n, gain)",
        "i = Pow(e, root)  n = Mul(x, i)  y = Mul(n, x)",
    ],
)
def test_rms_norm(ending, shape, opset):
    axes = ",".join([*"ABC"[: len(shape) - 1], "8"])
    source = model(f"g (float[{axes}] x) => (float[{axes}] y) {{ {POWER} {ending} }}", opset, **NUMBERS)
    fused = fuse(source)
    assert fused.ops[SKIP_RMS if opset < 23 else "RMSNormalization"] == 1
    assert_same(source, fused, {"x": noise(*shape)}, {"x": 1e-3 * noise(*shape)})


@pytest.mark.parametrize(
    ("body", "last"),
    [
        (f"{POWER} r = Sqrt(e)  y = Div(x, r)", [1]),
        (f"{POWER} r = Sqrt(e)  y = Mul(x, r)", [-1]),
        (f"{POWER} r = Sqrt(e)  n = Neg(x)  y = Div(n, r)", [-1]),
        (f"{POWER} r = Sqrt(m)  t = Add(r, epsilon)  y = Div(x, t)", [-1]),
    ],
)
def test_what_is_no_rms_norm_stays(body, last):
    source = model(f"g (float[B,S,8] x) => (float[B,S,8] y) {{ {body} }}", **NUMBERS | {"last": last})
    assert SKIP_RMS not in fuse(source).ops


@pytest.mark.parametrize(
    ("other", "early", "adds"),
    [("B,S,8", "", 0), ("B,1,8", "", 1), ("B,T,8", "", 1), ("B,S,8", "z = Neg(x)", 1)],
)
def test_the_residual_sum_joins_the_norm_unless_it_broadcasts_or_is_needed_sooner(other, early, adds):
    source = model(
        f"""g (float[B,S,8] a, float[{other}] b) => (float[B,S,8] y, float[B,S,8] z) {{
            x = Add(a, b)  {early}  {POWER}  r = Sqrt(e)  y = Div(x, r)  {"" if early else "z = Neg(x)"} }}""",
        **NUMBERS,
    )
    fused = fuse(source)
    assert (fused.ops[SKIP_RMS], fused.ops["Add"]) == (1, adds)
    assert_same(source, fused, {"a": noise(2, 3, 8), "b": noise(2, 3 if "S" in other else 1, 8, seed=1)})


def old_block():
    return model(
        """g (float[B,S,8] x) => (float[B,S,8] y) {
            m = ReduceMean<axes=[-1]>(x)  c = Sub(x, m)  p = Pow(c, two)  v = ReduceMean<axes=[-1]>(p)
            e = Add(v, epsilon)  r = Sqrt(e)  n = Div(c, r)  h = Mul(n, gain)
            d = Div(h, root)  f = Erf(d)  a = Add(f, one)  t = Mul(h, a)  u = Mul(t, half)  y = MatMul(u, w) }""",
        opset=11,
        two=2.0,
        epsilon=1e-5,
        root=2**0.5,
        one=1.0,
        half=0.5,
        gain=noise(8),
        w=noise(8, 8),
    )


@pytest.mark.parametrize("before", [(), ("optimize",)])
def test_layer_norm_and_gelu_at_an_old_opset(before):
    fused = fuse(old_block(), before=before)
    assert list(fused.ops) == ["LayerNormalization", "Gelu", "MatMul"]
    assert_same(old_block(), fused, {"x": noise(2, 3, 8)})


def test_skipping_layer_norm_keeps_the_opset():
    fused = fuse(old_block(), "fuse:skip=layer-norm")
    assert {each.domain: each.version for each in fused.model.opset_import}[""] == 11
    assert SKIP_RMS not in fused.ops


def test_a_target_without_onnxruntimes_operators_gets_none():
    fused = fuse(old_block(), target="tensorrt")
    assert "LayerNormalization" in fused.ops
    assert not any(node.domain for node in fused.model.graph.node)
    with pytest.raises(gsurg.InputError, match="gelu needs operators that tensorrt lacks"):
        fuse(old_block(), "fuse:force=gelu", target="tensorrt")


def test_a_misspelt_rewrite_is_refused():
    with pytest.raises(gsurg.InputError, match="winograd"):
        fuse(old_block(), "fuse:skip=winogard")


@pytest.mark.parametrize(("last", "merged"), [("w3", True), ("w1", False)])
def test_projections_merge_unless_a_weight_is_shared(last, merged):
    source = model(
        f"""g (float[B,S,8] x) => (float[B,S,8] a, float[B,S,4] b, float[B,S,8] c) {{
            p = MatMul(x, w1)  a = Add(bias, p)  b = MatMul(x, w2)  c = MatMul(a, {last}) }}""",
        **{f"w{index}": noise(8, width, seed=index) for index, width in ((1, 8), (2, 4), (3, 8))},
        bias=noise(8),
    )
    fused = fuse(source, "fuse:force=projections")
    assert fused.ops["MatMul"] == 3 - merged
    assert ("shared weight" in fused.reasons) != merged
    assert_same(source, fused, {"x": noise(2, 3, 8)})


def test_half_precision_is_declined_with_the_way_out():
    half = {name: np.float16(NUMBERS[name]) for name in ("epsilon",)}
    source = model(
        f"g (float16[B,S,8] x) => (float16[B,S,8] y) {{ {POWER} r = Sqrt(e)  y = Div(x, r) }}",
        last=[-1],
        **half,
    )
    assert "fp16 after it" in fuse(source).reasons
