"""Asks onnx's own inference about one node."""

import onnx
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.facts import Knowledge
from gsurg.surgery.graph.onnx.analysis.shapes import Dims
from gsurg.surgery.graph.onnx.analysis.sizes import Size
from gsurg.surgery.graph.onnx.graphs import attribute, name_of
from gsurg.surgery.graph.onnx.schemas import schema

# Where onnx's inference, its reference and the runtimes have not always agreed on sizes.
_DISPUTED = frozenset({"MaxUnpool", "Resize", "Upsample"})


def infer(node: ir.Node, known: Knowledge) -> list[tuple[ir.DataType | None, Dims | None]]:
    """The type and shape of each output."""
    nothing: list[tuple[ir.DataType | None, Dims | None]] = [(None, None)] * len(node.outputs)
    found = schema(node.op_type, known.opset)
    inputs = {name_of(value): known[value] for value in node.inputs if value is not None}
    if found is None or any(facts.dtype is None for facts in inputs.values()):
        return nothing

    names: dict[Size, str] = {}
    types, data = {}, {}
    for name, facts in inputs.items():
        dims = [s if isinstance(s, int) else names.setdefault(s, f"s{len(names)}") for s in facts.shape or ()]
        types[name] = onnx.helper.make_tensor_type_proto(
            int(facts.dtype or 0), None if facts.shape is None else dims
        )
        if facts.tensor is not None and facts.tensor.size <= 64:
            data[name] = ir.serde.serialize_tensor(facts.tensor)
    try:
        opsets = [onnx.helper.make_opsetid("", known.opset)]
        inferred = onnx.shape_inference.infer_node_outputs(
            found, ir.serde.serialize_node(node), types, data, None, opsets
        )
    except Exception:  # an invalid node; nothing is known about it
        return nothing

    sizes = {name: size for size, name in names.items()}
    trusted = (
        node.op_type not in _DISPUTED
        and not attribute(node, "ceil_mode")
        and attribute(node, "auto_pad", "NOTSET") == "NOTSET"
    )
    results = []
    for value in node.outputs:
        kind = inferred.get(name_of(value), onnx.TypeProto()).tensor_type
        shape = [
            dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param) for dim in kind.shape.dim
        ]
        shape = shape if trusted else [None] * len(shape)
        results.append(
            (
                ir.DataType(kind.elem_type) if kind.elem_type else None,
                shape if kind.HasField("shape") else None,
            )
        )
    return [*results]
