"""`same-padding` on the edge IR, where a reflecting pad has become a lookup of constant indices."""

from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.passes.same_padding import NEEDS_FIXED_SIZE
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.edge_writer import EdgeWriter, is_static
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.run.context import PassContext

_MOST_RUNS = 64  # a reflection takes one slice for each padded element, so a wide one stays a lookup


def run(program: ExportedProgram, context: PassContext) -> ExportedProgram:
    editor = Editor(program)
    for node in list(editor.graph.nodes):
        new = None
        if nodes.op(node) == "constant_pad_nd" and not any(node.args[1]):
            rule, new = "zero-width-pad", node.args[0]
        elif nodes.op(node) == "index":
            rule, new = "pad-as-slices", _as_slices(node, editor, context)
        if new is not None:
            context.changed(rule, [node.name])
            editor.replace(node, new)
    return editor.finish()


def _as_slices(node: Node, editor: Editor, context: PassContext) -> Node | None:
    x, indices = node.args
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) != 1:
        return None
    [(axis, index)] = given
    if nodes.example(index).ndim != 1 or nodes.example(index).dtype.itemsize < 4:  # narrower types are masks
        return None
    if not is_static(x):
        context.decline(nodes.describe_node(node), NEEDS_FIXED_SIZE)
        return None
    if (picks := editor.value(index)) is None:
        return None

    size, runs = nodes.example(x).shape[axis], list[list[int]]()
    for pick in (picks % size).tolist():
        if runs and runs[-1][1] == pick:
            runs[-1][1] += 1
        else:
            runs.append([pick, pick + 1])
    if not 0 < len(runs) <= _MOST_RUNS or max(end - start for start, end in runs) < size:
        return None  # a lookup, not a pad around the whole input
    write = EdgeWriter(editor, node)
    return write.cat([write.slice(x, axis, start, end) for start, end in runs], axis)
