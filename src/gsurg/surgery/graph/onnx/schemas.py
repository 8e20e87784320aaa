"""Looks up the ONNX operator schemas, with a cache."""

from functools import cache

import onnx
import onnx_ir as ir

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
    """Spell an element type as the schemas do."""
    return f"tensor({dtype.name.lower()})"


@cache
def output_type_rule(op_type: str, output: int, opset: int = LATEST_OPSET) -> ir.DataType | int | None:
    """Return the fixed type of an output, or the index of the input whose type it has, or None."""
    found = schema(op_type, opset)
    if found is None or not found.outputs:
        return None
    formal = found.outputs[min(output, len(found.outputs) - 1)]
    if len(formal.types) == 1:
        return next((dtype for dtype in ir.DataType if type_name(dtype) in formal.types), None)
    if not formal.is_homogeneous:
        return None
    return next((i for i, each in enumerate(found.inputs) if each.type_str == formal.type_str), None)
