"""`set-shape` frees a fixed axis where the graph allows it."""

import numpy as np
import pytest

import gsurg
from support.onnx_tools import interface, model, noise, run, snr

WEIGHTS = {"w": noise(4, 2, 3)}


def graph(body, output="[?,?,?]", **constants):
    text = f"g (float[1,2,10] x) => (float{output} y) {{ c = Conv<pads=[1,1]>(x, w)  {body} }}"
    return model(text, **WEIGHTS, **constants)


def test_batch_and_time():
    result = gsurg.apply(graph("y = Relu(c)", "[1,4,10]"), ["set-shape:x=[B,2,T]", "optimize"])
    assert interface(result.model) == ({"x": ["B", 2, "T"]}, {"y": ["B", 4, "T"]})
    padded = np.pad(x := noise(3, 2, 25), ((0, 0), (0, 0), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, 3, 2)
    assert snr(np.einsum("bitk,oik->bot", windows, WEIGHTS["w"]).clip(0), run(result.model, x=x)["y"]) > 120
    assert ["other sizes of T" in gap["what"] for gap in result.report["not_reached"]] == [True]


def test_one_axis_is_freed_while_another_is_pinned():
    source = model("g (float[1,2,T] x) => (float[1,4,T] y) { y = Conv<pads=[1,1]>(x, w) }", **WEIGHTS)
    result = gsurg.apply(source, ["set-shape:x=[B,2,9]"])
    assert result.report["verified"] and interface(result.model) == ({"x": ["B", 2, 9]}, {"y": ["B", 4, 9]})


@pytest.mark.parametrize(
    ("axis", "source", "cause"),
    [
        ("x[2]=T", graph("y = Add(c, table)", table=noise(4, 10)), "Add node 'y'.*does not run"),
        ("x[2]=T", graph("y = Reshape(c, s)", s=[-1, 4, 10]), "Reshape node 'y' is written for a size of 10"),
        ("x[2]=T", graph("y = Slice(c, a, b, k)", a=[0], b=[10], k=[2]), "Slice node 'y' is written"),
        ("x[2]=T", graph("y = Gather<axis=2>(c, last)", last=[9]), "Gather node 'y' is written"),
        ("x[2]=T", graph("y = AveragePool<kernel_shape=[10]>(c)"), "AveragePool node 'y' is written"),
        ("x[0]=B", graph("y = Reshape(c, s)", s=[1, 4, -1]), "Reshape node 'y' is written for a size of 1"),
        ("x[0]=B", graph("m = ReduceMax(c)  y = Sub(c, m)"), "changes the others'.*ReduceMax node"),
        ("x[1]=C", graph("y = Relu(c)"), "Conv node 'c'.*does not run"),
    ],
)
def test_the_node_that_relies_on_the_size_is_named(axis, source, cause):
    with pytest.raises(gsurg.CheckError, match=cause):
        gsurg.apply(source, [f"set-shape:{axis}"])


def test_a_branch_on_a_size_is_decided_by_pinning_it():
    source = model(
        """g (float[B,T] x) => (float[?] y) { s = Shape<start=1>(x)  is_one = Equal(s, one)
        y = If(is_one) <then_branch = a () => (float[?] p) { p = Squeeze(x, one) },
                        else_branch = b () => (float[?] q) { q = ReduceSum<keepdims=0>(x, one) }> }""",
        one=[1],
    )
    result = gsurg.apply(source, ["set-shape:T=5"]).model
    assert [node.op_type for node in result.graph.node] == ["ReduceSum"]
