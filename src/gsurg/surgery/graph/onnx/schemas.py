"""What the ONNX operator schemas say."""

from functools import cache

import onnx
import onnx_ir as ir

from gsurg.surgery.graph.onnx.graphs import attribute, constant, op, operand

LATEST_OPSET = onnx.defs.onnx_opset_version()


@cache
def schema(op_type: str, opset: int = LATEST_OPSET, domain: str = "") -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None


@cache
def input_positions(op_type: str, opset: int) -> dict[str, int]:
    """Return the position of each input of a standard operator, by its name in the schema."""
    found = schema(op_type, opset)
    return {formal.name: index for index, formal in enumerate(found.inputs)} if found else {}


def type_name(dtype: ir.DataType) -> str:
    """As schemas spell it."""
    return f"tensor({dtype.name.lower()})"


@cache
def output_type_rule(op_type: str, output: int, opset: int = LATEST_OPSET) -> ir.DataType | int | None:
    """A standard operator's output type: fixed, that of the input at this index, or None if neither."""
    found = schema(op_type, opset)
    if found is None or not found.outputs:
        return None
    formal = found.outputs[min(output, len(found.outputs) - 1)]
    if len(formal.types) == 1:
        return next((dtype for dtype in ir.DataType if type_name(dtype) in formal.types), None)
    if not formal.is_homogeneous:
        return None
    return next((i for i, each in enumerate(found.inputs) if each.type_str == formal.type_str), None)


def element_type(value: ir.Value | None) -> ir.DataType | None:
    """Follows the schemas back from one value, which costs far less than inferring the whole graph."""
    while value is not None:
        node = value.producer()
        if (tensor := constant(value)) is not None:
            return tensor.dtype
        if node is None or node.domain:
            break
        if op(node) == "Cast" and attribute(node, "to") is not None:
            return ir.DataType(attribute(node, "to"))
        rule = output_type_rule(node.op_type, value.index() or 0)
        if isinstance(rule, ir.DataType):
            return rule
        if rule is None:
            break
        value = operand(node, rule)
    return None if value is None else value.dtype
