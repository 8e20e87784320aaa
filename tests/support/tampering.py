"""Does to ONNX models what other tools and mistakes do."""

import copy
import random

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

import gsurg

HOSTILE = ["[red]x[/]", "<script>alert(1)</script>", "\x1b[31mred\x1b]0;title\x07", "a|b`c*d[e](http://f)"]


def scaled(model, weight, factor=1.02):
    model = copy.deepcopy(model)
    tensor = next(each for each in model.graph.initializer if each.name == weight)
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array((array * factor).astype(array.dtype), weight))
    return model


def deep_weight(model, op, depth=0.75):
    """A weight of such a node, that far into the graph, and the node's output."""
    weights = {each.name for each in model.graph.initializer}
    nodes = [node for node in model.graph.node if node.op_type == op and weights.intersection(node.input)]
    node = nodes[int(depth * len(nodes))]
    return next(name for name in node.input if name in weights), node.output[0]


def renamed(model, rename):
    """Every value and node, in subgraphs too."""
    model = copy.deepcopy(model)

    def visit(graph):
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            value.name = rename(value.name)
        for node in graph.node:
            node.name = node.name and rename(node.name)
            for names in (node.input, node.output):
                names[:] = [name and rename(name) for name in names]
            del node.metadata_props[:]
            for attribute in node.attribute:
                if attribute.type == onnx.AttributeProto.GRAPH:
                    visit(attribute.g)

    visit(model.graph)
    return model


def scrambled(model, seed=0):
    """With new names, and its nodes in another valid order."""
    rng, names = random.Random(seed), {}
    model = renamed(model, lambda name: names.setdefault(name, f"n{rng.getrandbits(48):x}"))
    nodes = list(model.graph.node)
    for index in (rng.randrange(max(len(nodes) - 1, 1)) for _ in range(4 * len(nodes) - 4)):
        first, second = nodes[index : index + 2]
        has_subgraph = any(each.type == onnx.AttributeProto.GRAPH for each in second.attribute)
        if not has_subgraph and not set(first.output) & set(second.input):
            nodes[index : index + 2] = second, first
    nodes = copy.deepcopy(nodes)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def permuted(model, seed=0):
    """With the same inner names, each on another value."""
    outputs = {each.name for each in model.graph.output}
    names = [name for node in model.graph.node for name in node.output if name not in outputs]
    others = dict(zip(names, np.random.default_rng(seed).permutation(names).tolist(), strict=True))
    return renamed(model, lambda name: others.get(name, name))


def all_half(model):
    """Every operator in float16, with no regard for range. Inputs and outputs stay as they are."""
    single, half = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
    ports = [
        each
        for each in (*model.graph.input, *model.graph.output)
        if each.type.tensor_type.elem_type == single
    ]
    inner = {each.name: f"{each.name}_half" for each in ports}
    inputs = {each.name for each in model.graph.input}
    model = copy.deepcopy(model)
    graph = model.graph
    del graph.value_info[:]
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [inner.get(name, name) for name in names]
        for attribute in node.attribute:
            if attribute.name == "to" and attribute.i == single:
                attribute.i = half
            elif attribute.name == "value_float":
                attribute.CopyFrom(
                    helper.make_attribute("value", numpy_helper.from_array(np.float32(attribute.f)))
                )
    for tensor in (*graph.initializer, *(each.t for node in graph.node for each in node.attribute)):
        if tensor.data_type == single:
            array = numpy_helper.to_array(tensor).clip(-65504, 65504).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for name, other in inner.items():
        if name in inputs:
            graph.node.insert(0, helper.make_node("Cast", [name], [other], to=half))
        else:
            graph.node.append(helper.make_node("Cast", [other], [name], to=single))
    return model


def saved(folder, **models):
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    return [folder / f"{name}.onnx" for name in models]


def replaced_by(other, **declared):
    """A pass whose result is `other`."""

    def rewrite(model, context):
        if "min_snr" in declared:
            context.budget(declared["min_snr"])
        return ir.from_proto(copy.deepcopy(other))

    traits = {key: value for key, value in declared.items() if key != "min_snr"}
    return gsurg.Pass("rewrite", "", {"onnx": rewrite}, **traits)
