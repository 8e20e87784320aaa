"""Damages a pass's result in the ways that passes go wrong."""

import copy

import numpy as np
import onnx
from onnx import helper, numpy_helper

_SWAPS = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Add",
    "Div": "Mul",
    "Relu": "Abs",
    "Sin": "Cos",
    "Cos": "Sin",
    "Min": "Max",
    "Max": "Min",
    "Tanh": "Sigmoid",
    "Sqrt": "Abs",
    "Exp": "Softplus",
}


def _pick(rng, items):
    return items[rng.integers(len(items))] if items else None


def _constants(graph, accepts):
    tensors = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute if a.HasField("t"))]
    return [tensor for tensor in tensors if accepts(numpy_helper.to_array(tensor))]


def _change_constant(accepts, change):
    def damage(model, rng, size):
        if tensor := _pick(rng, _constants(model.graph, accepts)):
            array = numpy_helper.to_array(tensor).copy()
            tensor.CopyFrom(
                numpy_helper.from_array(np.asarray(change(array, rng, size), array.dtype), tensor.name)
            )

    return damage


def _zero_last_row(array, rng, size):
    array[-1] = 0
    return array


def _off_by_one(array, rng, size):
    array.flat[rng.integers(array.size)] += rng.choice([-1, 1])
    return array


def _swap_operator(model, rng, size):
    if node := _pick(rng, [node for node in model.graph.node if node.op_type in _SWAPS]):
        node.op_type = _SWAPS[node.op_type]


def _bypass(model, rng, size):
    bypassable = ("Add", "Mul", "Min", "Max", "Clip", "Relu", "Slice", "Pad", "Softmax", "Tanh")
    if node := _pick(rng, [node for node in model.graph.node if node.op_type in bypassable]):
        node.op_type = "Identity"
        del node.input[1:], node.attribute[:]


def _shift_padding(model, rng, size):
    lists = [a for node in model.graph.node for a in node.attribute if a.name == "pads" and a.ints[0]]
    if pads := _pick(rng, lists):
        pads.ints[0] -= 1
        pads.ints[len(pads.ints) // 2] += 1


def _after_a_node(text, **constants):
    """Passes one float value `v` through these nodes, which end in `w`."""

    def damage(model, rng, size):
        graph = model.graph
        inferred = onnx.shape_inference.infer_shapes(model).graph
        floats = {
            each.name
            for each in (*inferred.value_info, *inferred.output)
            if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
            and len(each.type.tensor_type.shape.dim) > 1
        }
        places = [
            i for i, node in enumerate(graph.node) if node.output[0] in floats and node.op_type != "Constant"
        ]
        if (place := _pick(rng, places)) is None:
            return
        names = {"v": "damage_v", "w": graph.node[place].output[0]}
        graph.node[place].output[0] = names["v"]
        added = [
            helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value)))
            for name, value in constants.items()
        ]
        added += onnx.parser.parse_graph(f"g () => () {{ {text} }}").node
        for offset, node in enumerate(added, 1):
            for listed in (node.input, node.output):
                listed[:] = [names.get(name, f"damage_{name}") for name in listed]
            graph.node.insert(place + offset, node)

    return damage


def _is_weight(array):
    return array.dtype.kind == "f" and array.size > 1


f32 = np.float32
DAMAGES = {
    "a gain": _change_constant(_is_weight, lambda array, rng, size: array * (1 + size)),
    "a lost row": _change_constant(_is_weight, _zero_last_row),
    "a larger epsilon": _change_constant(
        lambda a: a.dtype.kind == "f" and a.size == 1 and 0 < a < 1e-3, lambda a, *_: a * 100
    ),
    "another constant": _change_constant(
        lambda a: a.dtype.kind == "f" and a.size == 1, lambda a, rng, size: a * (1 + 5 * size)
    ),
    "an index off by one": _change_constant(lambda a: a.dtype == np.int64 and 0 < a.size < 9, _off_by_one),
    "another operator": _swap_operator,
    "a lost node": _bypass,
    "shifted padding": _shift_padding,
    "a clip of loud values": _after_a_node("w = Min(v, top)", top=f32(20)),
    "a gate on quiet values": _after_a_node(
        "a = Abs(v)  m = ReduceMax(a)  q = Less(m, gate)  w = Where(q, zero, v)", gate=f32(0.02), zero=f32(0)
    ),
    "a traced length": _after_a_node("w = Slice(v, start, end, axis)", start=[0], end=[150], axis=[-1]),
    "rows of the batch mixed up": _after_a_node(
        "w = Slice(v, start, end, axis, step)", start=[-1], end=[-(2**40)], axis=[0], step=[-1]
    ),
    "a fault at every fourth length": _after_a_node(
        "s = Shape(v)  n = Gather(s, last)  r = Mod(n, four)  c = Equal(r, two)  h = Neg(v)  w = Where(c, h, v)",
        last=-1,
        four=4,
        two=2,
    ),
}


def damaged(model, kind, seed, size):
    """A copy with one damage of that kind, or None if there is no place for it or it is not a valid model."""
    result = copy.deepcopy(model)
    DAMAGES[kind](result, np.random.default_rng(seed), size)
    del result.graph.value_info[:]
    try:
        onnx.checker.check_model(result, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return None
    return (
        None
        if (result.graph.node, result.graph.initializer) == (model.graph.node, model.graph.initializer)
        else result
    )
