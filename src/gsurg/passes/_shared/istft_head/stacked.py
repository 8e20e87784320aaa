"""Separates two tensors that a torch model stacks along the batch, to overlap-add both in one call.

Some heads do that with the frames and their envelope, which would keep the search from telling the two apart.
"""

from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor

_ROW_BY_ROW = {
    "col2im": (),
    "contiguous": (),
    "select": ("dim",),
    "slice": ("dim",),
    "squeeze": ("dim",),
    "transpose": ("dim0", "dim1"),
    "unsqueeze": ("dim",),
}
"""Operators that treat each row of a batch alike, with the arguments that must name another axis."""


def unstack(program: ExportedProgram) -> ExportedProgram:
    editor = Editor(program)
    for split in [n for n in editor.graph.nodes if nodes.op(n) in ("chunk", "split", "split_with_sizes")]:
        given = nodes.arguments(split)
        chain = _chain_from_cat(given["self"]) if given["dim"] == 0 else []
        parts = nodes.arguments(chain[0])["tensors"] if chain else []
        stacked = [str(nodes.example(each).shape[0]) for each in parts]
        if not parts or stacked != [str(piece.shape[0]) for piece in nodes.example(split)]:
            continue
        for item in list(split.users):
            value = parts[item.args[1]]
            for node in chain[1:]:
                value = editor.trace(node.target, value, *node.args[1:], at=item)
            editor.replace(item, value)
    return editor.finish()


def _chain_from_cat(end: Node) -> list[Node]:
    """List the nodes from a concatenation along the batch to `end`, provided that one is an overlap-add."""
    chain = [end]
    while _keeps_rows(chain[0]):
        chain.insert(0, chain[0].args[0])
    is_stacked = nodes.op(chain[0]) == "cat" and nodes.arguments(chain[0])["dim"] == 0
    return chain if is_stacked and any(nodes.op(node) == "col2im" for node in chain) else []


def _keeps_rows(node: Node) -> bool:
    if nodes.op(node) not in _ROW_BY_ROW or node.kwargs:
        return False
    given, before, after = nodes.arguments(node), nodes.example(node.args[0]), nodes.example(node)
    if nodes.op(node) == "slice" and str(before.shape) == str(after.shape):  # the `:` of `x[:, 0]`
        return True
    first = (0, -max(before.ndim, after.ndim))
    return all(
        isinstance(given.get(axis), int) and given[axis] not in first for axis in _ROW_BY_ROW[nodes.op(node)]
    )
