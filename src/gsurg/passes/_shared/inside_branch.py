"""Tells the user that what a pass looks for lies inside a branch or a loop, and how to get it out."""

import onnx_ir as ir

from gsurg.surgery.graph.onnx.graphs import ancestors, op, reads
from gsurg.surgery.graph.onnx.rows import describe_node


def inside(node: ir.Node) -> str:
    """Finish a sentence that begins "X is", and add the next step. `node` is in the main graph."""
    if op(node) != "If":
        return f"inside the {describe_node(node)}, which gsurg cannot cut into. Export that part by itself."
    deciding = ancestors(filter(None, node.inputs))
    sources = [*node.inputs, *(value for each in deciding for value in reads(each))]
    names = [value.name for value in sources if value is not None and value.is_graph_input()]
    if not names:
        fix = "optimize"
    elif any(op(each) in ("Shape", "Size") for each in deciding):
        fix = f"set-shape:{names[0]}=[...]"
    else:
        fix = f"set-input:{names[0]}=VALUE"
    return f"inside a branch of the {describe_node(node)}. Choose the branch first, with --pass {fix}."
