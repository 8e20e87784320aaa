"""The node builder and the dead-code remover."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import prune, remove_unused
from gsurg.surgery.graph.onnx.graphs import replace_value
from support.onnx_tools import model, noise, ops, run


def parsed(body, opset=18, **weights):
    return ir.from_proto(model(f"g (float[2,6] x) => (float[?,?] y) {{ {body} }}", opset, **weights))


@pytest.mark.parametrize("opset", [9, 10, 12, 13, 17, 18, 22])
def test_one_spelling_of_lists_serves_every_opset(opset):
    built = parsed("y = Relu(x)", opset)
    write, old = Builder(built.graph).before(built.graph[0]), built.graph.outputs[0]
    rows = write.op("Unsqueeze", write.slice(built.graph.inputs[0], 1, 1, 5), axes=[1])
    first, second = write.ops("Split", rows, outputs=2, axis=2, split=[1, 3])
    peak = write.op("Squeeze", write.op("ReduceMax", second, axes=[2]), axes=[1])
    replace_value(old, write.op("Add", peak, write.op("ReduceSum", first, axes=[2], keepdims=0)))
    prune(built.graph)

    onnx.checker.check_model(ir.to_proto(built), full_check=True)
    x = noise(2, 6)
    np.testing.assert_array_equal(run(built, x=x)["y"], x[:, 2:5].max(1, keepdims=True) + x[:, 1:2])


def test_nodes_land_in_order_where_they_are_asked_for():
    built = parsed("x_neg = Relu(x)  y = Tanh(x_neg)")
    builder, x, (relu, tanh) = Builder(built.graph), built.graph.inputs[0], built.graph
    places = builder.after(x), builder.at_start("front"), builder.after(relu.outputs[0]), builder.before(tanh)
    for write, op_type in zip(
        (*places, builder.at_end("last")), ("Sin", "Cos", "Abs", "Exp", "Log"), strict=True
    ):
        write.op(op_type, write.op("Neg", x))
    assert " ".join(ops(built)) == "Neg Sin Neg Cos Relu Neg Abs Neg Exp Tanh Neg Log"
    onnx.checker.check_model(ir.to_proto(built), full_check=True)  # which refuses a name used twice


def test_removing_one_value_leaves_other_dead_code():
    built = parsed("a = Add(x, w)  b = Neg(a)  c = Mul(x, v)  y = Relu(x)", w=noise(6), v=noise(6))
    remove_unused(built.graph[1].outputs)
    assert ops(built) == ["Mul", "Relu"] and list(built.graph.initializers) == ["v"]
    prune(built.graph)
    assert ops(built) == ["Relu"] and not built.graph.initializers


def test_what_a_branch_captures_lives_as_long_as_the_branch():
    branch = "b () => (float[2,6] r) { r = Add(a, w) }"
    choice = f"If<then_branch = {branch}, else_branch = {branch}>(c)"
    for last, kept in ((f"y = {choice}", ["Neg", "If"]), (f"z = {choice}  y = Relu(x)", ["Relu"])):
        built = parsed(f"a = Neg(x)  {last}", w=noise(6), c=True)
        prune(built.graph)
        assert ops(built) == kept and ("w" in built.graph.initializers) == ("If" in kept)
