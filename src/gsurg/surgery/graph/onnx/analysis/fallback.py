"""Falls back on onnx's own shape inference, for the operators that `shapes` does not cover."""

import onnx
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.facts import CONTENT_ELEMENTS, Knowledge
from gsurg.surgery.graph.onnx.analysis.shapes import Inferred
from gsurg.surgery.graph.onnx.analysis.sizes import Size
from gsurg.surgery.graph.onnx.graphs import attribute, name_of
from gsurg.surgery.graph.onnx.schemas import schema

# Where onnx's inference, its reference and the runtimes have not always agreed on sizes.
_DISPUTED = frozenset({"MaxUnpool", "Resize", "Upsample"})


def infer(node: ir.Node, known: Knowledge) -> list[Inferred]:
    """Infer the type and shape of each output of a standard node."""
    nothing: list[Inferred] = [(None, None)] * len(node.outputs)
    found = schema(node.op_type, known.opset)
    inputs = {name_of(value): known[value] for value in node.inputs if value is not None}
    if found is None or any(facts.dtype is None for facts in inputs.values()):
        return nothing

    names: dict[Size, str] = {}
    types, data = {}, {}
    for name, facts in inputs.items():
        types[name] = facts.type_proto(lambda size: names.setdefault(size, f"s{len(names)}"))
        if facts.tensor is not None and facts.tensor.size <= CONTENT_ELEMENTS:
            data[name] = ir.serde.serialize_tensor(facts.tensor)
    try:
        opsets = [onnx.helper.make_opsetid("", known.opset)]
        inferred = onnx.shape_inference.infer_node_outputs(
            found, ir.serde.serialize_node(node), types, data, None, opsets
        )
    except Exception:  # an invalid node; nothing is known about it
        return nothing

    sizes = {name: size for size, name in names.items()}
    has_plain_window = not attribute(node, "ceil_mode") and attribute(node, "auto_pad", "NOTSET") == "NOTSET"
    trusted = has_plain_window and node.op_type not in _DISPUTED
    results: list[Inferred] = []
    for value in node.outputs:
        kind = inferred.get(name_of(value), onnx.TypeProto()).tensor_type
        shape = [d.dim_value if d.HasField("dim_value") else sizes.get(d.dim_param) for d in kind.shape.dim]
        shape = shape if trusted else [None] * len(shape)
        dtype = ir.DataType(kind.elem_type) if kind.elem_type else None
        results.append((dtype, shape if kind.HasField("shape") else None))
    return results
