"""Spells out a node that the target opset cannot express, in simpler operators of the source opset."""

from typing import Any

import onnx
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.slices import TO_THE_END
from gsurg.surgery.graph.onnx.graphs import attribute, detach, operand, replace_value, subgraphs
from gsurg.surgery.graph.onnx.opsets.changes import CHANGES
from gsurg.surgery.graph.onnx.opsets.site import Site, Unconvertible
from gsurg.surgery.graph.onnx.schemas import schema


def expand(site: Site, source: int, target: int) -> bool:
    """Replace the node if the target opset cannot express it, and tell whether it was replaced."""
    node = site.node
    found, is_float32 = schema(node.op_type, target), site.known[operand(node, 0)].dtype == ir.DataType.FLOAT
    if node.op_type == "Shape" and node.attributes and target < 15:
        results = _sliced_shape(site)
    elif found is not None and not found.deprecated:
        return False
    elif node.op_type in ("Scatter", "Upsample"):
        _modernize(site)
        return False
    elif node.op_type == "CastLike":
        results = _cast(site)
    elif node.op_type == "LayerNormalization" and len(node.outputs) == 1 and is_float32:
        results = _layer_norm(site, source)
    else:
        results = _function_body(site, source)
    for old, new in zip(node.outputs, results, strict=False):
        if old.name:
            replace_value(old, new)
    detach(node)
    return True


def _sliced_shape(site: Site) -> list[ir.Value]:
    start, end = attribute(site.node, "start", 0), attribute(site.node, "end", TO_THE_END)
    return [site.write.op("Slice", site.write.op("Shape", site.node.inputs[0]), [start], [end])]


def _modernize(site: Site) -> None:
    """Turn a deprecated Upsample or Scatter into its successor."""
    if "scales" in site.node.attributes:
        CHANGES["Upsample"][9].up(site)
    site.node.op_type = "Resize" if site.node.op_type == "Upsample" else "ScatterElements"


def _cast(site: Site) -> list[ir.Value]:
    dtype = site.known[site.node.inputs[1]].dtype
    if dtype is None:
        raise Unconvertible("the type that it casts to is unknown")
    return [site.write.op("Cast", site.node.inputs[0], to=int(dtype))]


def _layer_norm(site: Site, source: int) -> list[ir.Value]:
    """Spell out LayerNormalization as toolchains recognise it, without its definition's reshapes."""
    node, write, axis = site.node, site.write, attribute(site.node, "axis", -1)
    if axis >= 0 and site.rank() is None:
        return _function_body(site, source)
    axes = list(range(axis - (site.rank() or 0) if axis >= 0 else axis, 0))

    def mean(value: ir.Value | None) -> ir.Value:
        return write.op("ReduceMean", value, axes=axes)

    centered = write.op("Sub", node.inputs[0], mean(node.inputs[0]))
    two, epsilon = write.floats(2), write.floats(attribute(node, "epsilon", 1e-5))
    deviation = write.op("Sqrt", write.op("Add", mean(write.op("Pow", centered, two)), epsilon))
    scaled = write.op("Mul", write.op("Div", centered, deviation), node.inputs[1])
    return [scaled if operand(node, 2) is None else write.op("Add", scaled, node.inputs[2])]


def _function_body(site: Site, source: int) -> list[ir.Value]:
    """Write the nodes by which the spec defines the operator."""
    node = site.node
    function = ir.serde.deserialize_function(_definition(site, source))
    if any(subgraphs(inner) for inner in function):
        raise Unconvertible("that opset does not have the operator")
    found = schema(node.op_type, source)
    assert found is not None
    defaults = {name: a.default_value for name, a in found.attributes.items() if a.default_value.name}
    given = {name: ir.serde.deserialize_attribute(a) for name, a in defaults.items()} | dict(node.attributes)

    values: dict[ir.Value | None, ir.Value | None] = dict(zip(function.inputs, node.inputs, strict=False))
    for inner in function:
        attributes = {
            name: ir.Attr(name, each.type, given[each.ref_attr_name].value) if each.ref_attr_name else each
            for name, each in inner.attributes.items()
            if not each.ref_attr_name or each.ref_attr_name in given
        }
        inputs, count = map(values.get, inner.inputs), len(inner.outputs)
        values |= zip(
            inner.outputs, site.write.ops(inner.op_type, *inputs, outputs=count, **attributes), strict=True
        )
    return [value for output in function.outputs if (value := values[output]) is not None]


def _definition(site: Site, source: int) -> onnx.FunctionProto:
    node, serialized = site.node, None
    found: Any = schema(node.op_type, source)  # onnx's type stubs leave out its functions
    if found and (versions := [v for v in found.function_opset_versions if v <= source]):
        serialized = found.get_function_with_opset_version(max(versions))
    elif found and (versions := [v for v in found.context_dependent_function_opset_versions if v <= source]):
        types = [site.known[value].type_proto().SerializeToString() for value in node.inputs]
        proto = ir.serde.serialize_node(node).SerializeToString()
        serialized = found.get_context_dependent_function_with_opset_version(max(versions), proto, types)
    if not serialized:
        raise Unconvertible("that opset does not have the operator")
    definition: onnx.FunctionProto = onnx.FunctionProto.FromString(serialized)
    return definition
