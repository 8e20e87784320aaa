"""What is folded, and what is left so that the file does not grow."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import gsurg
from gsurg.testing import check_pass
from support.onnx_tools import as_proto, model, noise, ops, run

W = noise(256, 256)


def matmul_by(body, **weights):
    return model(f"g (float[B,256] x) => (float[B,N] y) {{ {body}  y = MatMul(x, k) }}", **weights)


def reasons(result):
    return " ".join(each["reason"] for each in result.report["stages"][1]["declined"])


def test_a_large_intermediate_on_the_way_to_a_small_result():
    source = matmul_by(
        "t = Tile(w, times)  k = ReduceSum(t, last)", w=noise(256, 1), times=[1, 4096], last=[1]
    )
    assert ops(check_pass("fold", source).model) == ["MatMul"]


def test_growth_has_a_budget():
    def source(columns):
        return matmul_by("n = Neg(w)  k = Tile(n, times)", w=noise(256, 1), times=[1, columns])

    assert ops(check_pass("fold", source(60)).model) == ["MatMul"]
    over = check_pass("fold", source(1000))
    assert ops(over.model) == ["Tile", "MatMul"] and "max_growth_mb" in reasons(over)
    assert ops(check_pass("fold:max_growth_mb=2", source(1000)).model) == ["MatMul"]


def tables(count, elements, kind="float"):
    """Multiplies the input by tables, each of which repeats one number."""
    steps = "  ".join(f"t{i} = Tile(k{i}, size)  h{i + 1} = Mul(h{i}, t{i})" for i in range(count))
    numbers = {f"k{i}": [i + 2 if kind == "int64" else 1 + (i + 1) / 1000] for i in range(count)}
    return model(
        f"g ({kind}[B,1] h0) => ({kind}[B,{elements}] h{count}) {{ {steps} }}", size=[elements], **numbers
    )


@pytest.mark.parametrize("pass_name", ["fold", "optimize"])
@pytest.mark.parametrize(
    ("elements", "kind", "few", "many"),
    [(4000, "float", 3, 5), (2000, "int64", 3, 5), (200, "float", 70, 90)],
)
def test_the_allowance_for_small_results_is_one_for_the_whole_model(pass_name, elements, kind, few, many):
    assert "Tile" not in ops(gsurg.apply(tables(few, elements, kind), [pass_name], verify=False).model)
    source = tables(many, elements, kind)
    result = gsurg.apply(source, [pass_name], verify=False)
    assert ops(result.model) == ops(source) and "64 kB in all" in reasons(result)
    assert "Tile" not in ops(gsurg.apply(source, [f"{pass_name}:max_growth_mb=0.1"], verify=False).model)


def test_copies_of_a_small_shared_weight_count_against_the_allowance():
    steps = "  ".join(
        f"p{i} = MatMul(h{i}, w)  s{i} = Mul(p{i}, v{i})  h{i + 1} = Tanh(s{i})" for i in range(8)
    )
    scales = {f"v{i}": noise(80, seed=i) for i in range(8)}
    source = model(f"g (float[B,80] h0) => (float[B,80] h8) {{ {steps} }}", w=noise(80, 80), **scales)
    result = gsurg.apply(source, ["optimize"], verify=False)
    assert as_proto(result.model).ByteSize() < source.ByteSize() + 64_000 and "twice" in reasons(result)


@pytest.mark.parametrize("pass_name", ["fold", "optimize"])
def test_a_subgraph_that_cannot_capture_keeps_its_constants(pass_name):
    source = model(
        """g (float[1,2,S,4] x) => (float[1,2,S,4] y) { three = Add(one, two)  q = Mul(x, three)
            y = ai.onnx.preview.FlexAttention(q, x, x) <score_mod = m (float[1,2,S,S] s) => (float[1,2,S,S] t) {
                k = Constant<value = float {2.0}>()  h = Neg(k)  t = Mul(s, h) }> }""",
        opset=25,
        one=1.0,
        two=2.0,
    )
    source.opset_import.add(domain="ai.onnx.preview", version=1)
    result, feeds = as_proto(gsurg.apply(source, [pass_name], verify=False).model), {"x": noise(1, 2, 3, 4)}
    assert ops(result) == ["Mul", "FlexAttention"]
    np.testing.assert_allclose(
        *(ReferenceEvaluator(each).run(None, feeds) for each in (result, source)), rtol=1e-6
    )


@pytest.mark.parametrize(
    "source",
    [
        matmul_by("k = Cast<to=1>(w)", w=W.astype(np.float16)),
        matmul_by("f = Cast<to=1>(w)  k = Mul(f, scale)", w=(W[:, :4] * 9).astype(np.int8), scale=0.1),
        matmul_by("q = QuantizeLinear(w, scale)  k = DequantizeLinear(q, scale)", w=W, scale=0.1),
        matmul_by("r = RandomUniformLike(w)  k = Add(w, r)", w=W),
        model(
            "g (float[B,256] x) => (float[B,256] y) { h = MatMul(x, w)  k = Transpose(w)  y = MatMul(h, k) }",
            w=W,
        ),
        model(
            (
                "g (float[B,256] x) => (float[B,256] y) { a = Neg(w)  h = MatMul(x, a)  k = Transpose(w)  "
                "y = MatMul(h, k) }"
            ),
            w=W,
        ),
    ],
    ids=[
        "half weights",
        "int8 weights",
        "fake quantization",
        "noise",
        "a tied weight",
        "two views of one weight",
    ],
)
def test_what_stays(source):
    check_pass("fold", source, changes=False)


def test_one_weight_in_parts_is_not_a_shared_weight():
    source = model(
        (
            "g (float[B,256] x) => (float[B,128] y) { a, b = Split<axis=1, num_outputs=2>(w)  "
            "p = MatMul(x, a)  q = MatMul(x, b)  y = Mul(p, q) }"
        ),
        w=W,
    )
    assert ops(check_pass("fold", source).model) == ["MatMul", "MatMul", "Mul"]


def test_equal_weights_become_one_and_stay_one():
    text = """g (float[B,256] x) => (float[B,256] y) {
        s = Transpose(a)  t = Transpose(b)  h = MatMul(x, s)  i = MatMul(h, t)  j = MatMul(i, c)  y = Mul(j, half) }"""
    almost = W.copy()
    almost[-1, -1] += 1
    result = as_proto(check_pass("optimize", model(text, a=W, b=W, c=almost, half=0.5)).model)
    assert ops(result) == ["MatMul"] * 3 and len(result.graph.initializer) == 2


def test_a_scale_is_not_folded_into_a_large_shared_weight():
    source = model(
        "g (float[B,256] x) => (float[B,256] y) { h = MatMul(x, w)  i = MatMul(h, w)  y = Mul(i, v) }",
        w=W,
        v=noise(256),
    )
    assert "twice" in reasons(check_pass("optimize", source, changes=False))


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("k = Div(a, b)", {"a": [1], "b": [0]}),
        ("k = Gather(a, b)", {"a": [1], "b": [5]}),
        ("k = Cast<to=7>(a)", {"a": [np.nan]}),
    ],
)
def test_what_cannot_be_evaluated_stays(body, weights):
    source = model(f"g (int64[1] x) => (int64[1] y) {{ {body}  y = Add(x, k) }}", **weights)
    result = gsurg.apply(source, ["fold"], verify=False)
    assert ops(result.model) == ops(source) and "undefined" in reasons(result)


def test_an_old_operator_keeps_its_old_meaning():
    """Before opset 13, Softmax spans all axes from its own on."""
    source = model(
        "g (float[2,3,4] x) => (float[2,3,4] y) { k = Softmax<axis=1>(w)  y = Mul(x, k) }",
        opset=11,
        w=noise(2, 3, 4),
    )
    result = gsurg.apply(source, ["fold"], verify=False).model
    np.testing.assert_allclose(run(result, x=np.ones((2, 3, 4), np.float32))["y"].sum((1, 2)), 1, rtol=1e-5)


def test_integer_division_rounds_toward_zero():
    source = model("g () => (int64[3] y) { y = Div(a, b) }", a=[-7, 7, -7], b=[2, -2, -2])
    [node] = gsurg.apply(source, ["fold"]).model.graph.node
    assert onnx.numpy_helper.to_array(node.attribute[0].t).tolist() == [-3, -3, 3]


def test_a_packed_table_stays_tied():
    source = model(
        "g (int64[N] ids) => (float[N,256] y) { e = Gather(w, ids)  t = Transpose(w)  y = MatMul(e, t) }",
        w=W[:, :64],
    )
    result = gsurg.apply(source, ["int4:embeddings=true", "optimize"]).model
    assert sum(tensor.data_type == onnx.TensorProto.UINT8 for tensor in result.graph.initializer) == 1


def test_equal_results_become_one():
    text = "g (float[512] x) => (float[512] y) { p = Neg(a)  q = Abs(b)  t = Mul(x, p)  y = Sub(t, q) }"
    assert (
        len(
            check_pass(
                "optimize", model(text, a=np.full(512, -2.0), b=np.full(512, 2.0))
            ).model.graph.initializer
        )
        == 1
    )
