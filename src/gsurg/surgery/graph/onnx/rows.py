"""Describes ONNX nodes and values as the plain rows that lineage and reports read."""

import itertools
import re
import zlib
from functools import reduce
from typing import Any

import onnx_ir as ir

from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.graph.onnx.graphs import constant, name_of, op, reads, subgraphs
from gsurg.surgery.graph.onnx.tensors import chunks, is_weight
from gsurg.surgery.graph.ports import Port

_SHOWN_ELEMENTS = 8
"""Enough to show a list of axes, sizes or pads in full."""
_DTYPE_NAMES = {ir.DataType.FLOAT: "float32", ir.DataType.DOUBLE: "float64"}
_SOURCE_LINE = re.compile(r'File "(?:[^"]*[/\\])?([^"/\\]+)", line (\d+)')
_weight_serials = itertools.count()


def rows_of(graph: ir.Graph, model: ir.Model, calling: tuple[ir.Function, ...] = ()) -> list[Row]:
    """Describe each node of a graph. A constant gets no row, but appears in the rows that read it."""
    rows = [_row(node, model, calling) for node in graph if op(node) != "Constant"]
    for value in graph.outputs:
        if (tensor := constant(value)) is not None:
            content = {"value": describe_tensor(tensor)}
            name = name_of(value)
            rows.append(Row(name, "Constant", content, [], [name], [str(port(value))], {}))
    return rows


def _row(node: ir.Node, model: ir.Model, calling: tuple[ir.Function, ...]) -> Row:
    bodies = subgraphs(node)
    captured = reads(node)[sum(value is not None for value in node.inputs) :] if bodies else []
    inputs = [*node.inputs, *captured]
    function = model.functions.get(node.op_identifier()) if model.functions else None
    if function is not None and function not in calling:
        bodies, calling = [*bodies, function.graph], (*calling, function)
    attributes = {name: _plain(node.attributes[name]) for name in sorted(node.attributes)}
    for place, value in enumerate(inputs):
        if value is not None and value.const_value is not None and value.is_graph_input():
            attributes[f"default of input {place}"] = _describe_default(value.const_value)
    return Row(
        name=node.name or "",
        op=op(node),
        attributes=attributes,
        inputs=[name_of(value) for value in inputs],
        outputs=[name_of(value) for value in node.outputs],
        types=["" if value.type is None else str(port(value)) for value in node.outputs],
        constants={name_of(v): describe_tensor(t) for v in inputs if (t := constant(v)) is not None},
        scope=scope_of(node),
        source=source_of(node),
        body=[row for body in bodies for row in rows_of(body, model, calling)],
    )


def _plain(attribute: ir.Attr) -> Any:
    value = attribute.value
    if attribute.is_ref():
        return f"@{attribute.ref_attr_name}"
    if attribute.type == ir.AttributeType.TENSOR:
        return describe_tensor(value)
    if attribute.type == ir.AttributeType.GRAPH:
        return [name_of(port) for port in (*value.inputs, *value.outputs)]
    if attribute.type in (ir.AttributeType.INTS, ir.AttributeType.FLOATS, ir.AttributeType.STRINGS):
        return list(value)
    return value if isinstance(value, int | float | str) else str(value)


def describe_tensor(tensor: ir.TensorProtocol) -> str:
    """Describe a tensor so that unequal ones differ: by content, or by a serial number for a weight."""
    if "description" not in tensor.meta:
        if tensor.size <= _SHOWN_ELEMENTS or tensor.dtype == ir.DataType.STRING:
            content = f"={tensor.numpy().tolist()}"
        elif is_weight(tensor):
            content = f" weight {next(_weight_serials)}"
        else:
            content = f" crc {zlib.crc32(tensor.tobytes()):08x}"
        tensor.meta["description"] = f"{dtype_name(tensor.dtype)}{list(tensor.shape.numpy())}{content}"
    return str(tensor.meta["description"])


def _describe_default(tensor: ir.TensorProtocol) -> str:
    """Describe an input's default by its content at any size, since `diff` compares attributes across files."""
    if not is_weight(tensor):
        return describe_tensor(tensor)
    if "checksum" not in tensor.meta:
        tensor.meta["checksum"] = reduce(lambda so_far, chunk: zlib.crc32(chunk, so_far), chunks(tensor), 0)
    return f"crc {tensor.meta['checksum']:08x}"


def port(value: ir.Value) -> Port:
    shape = None
    if value.shape is not None:
        # Some exporters write an unknown size as -1.
        shape = tuple(
            (dim if dim >= 0 else None) if isinstance(dim, int) else dim.value for dim in value.shape
        )
    optional = value.is_graph_input() and value.is_initializer()
    return Port(name_of(value), _type_name(value.type), shape, optional)


def _type_name(kind: ir.TypeProtocol | None) -> str:
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        container = "sequence" if isinstance(kind, ir.SequenceType) else "optional"
        return f"{container}<{_type_name(kind.elem_type)}>"
    return "unknown" if kind is None or kind.dtype is None else dtype_name(kind.dtype)


def dtype_name(dtype: ir.DataType) -> str:
    return _DTYPE_NAMES.get(dtype) or dtype.name.lower()


def describe_node(node: ir.Node) -> str:
    """Name a node for a message, with its module and source line."""
    name = node.name or name_of(node.outputs[0])
    return Row(name, op(node), {}, [], [], [], {}, scope_of(node), source_of(node)).describe()


def scope_of(node: ir.Node) -> str:
    """Return the path of the torch module that the node came from."""
    if scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
        # A Python list of ever longer paths, which ends in the FX node's name.
        paths = scopes.split("'")[1::2]
        return paths[-2] if len(paths) > 1 and not paths[-2].startswith("_empty_nn_module_stack") else ""
    # The legacy exporter's `/encoder/net/net.0/Conv` repeats the name of a container in its items.
    parts = (node.name or "").removeprefix("node_").split("/")[:-1]
    kept = [a for a, b in itertools.pairwise([*parts, ""]) if a and not b.startswith(f"{a}.")]
    return ".".join(kept)


def source_of(node: ir.Node) -> str:
    """Return the innermost source line outside torch itself that made the node, without its folder."""
    trace = node.metadata_props.get("pkg.torch.onnx.stack_trace")
    frames = list(_SOURCE_LINE.finditer(trace)) if trace else []
    own = [frame for frame in frames if "/torch/" not in frame[0].replace("\\", "/")] or frames
    return f"{own[-1][1]}:{own[-1][2]}" if own else ""
