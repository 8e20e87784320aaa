"""Turns `y[mask] = f(x[mask])` into `where(mask, f(x), y)`, so that no size depends on how much the mask selects."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.retrace import with_new_sizes
from gsurg.surgery.private_api.torch import pytree, schema_of


def without_selections(program: ExportedProgram) -> ExportedProgram:
    if not any(nodes.op(node) == "index" and _mask_of(node) for node in program.graph.nodes):
        return program
    editor = Editor(program)
    masked = [
        node for node in editor.graph.nodes if nodes.op(node) in ("index", "index_put") and _mask_of(node)
    ]
    for mask in dict.fromkeys(map(_mask_of, masked)):
        own = [node for node in masked if _mask_of(node) is mask]
        if _rows_stay_apart(own):
            for node in own:
                rule = _all_rows if nodes.op(node) == "index" else _merged
                editor.replace(node, editor.trace(rule, nodes.arguments(node), at=node))
    return with_new_sizes(editor.finish())


def _mask_of(node: Node) -> Node | None:
    first, *others = node.args[1]
    is_mask = first is not None and nodes.example(first).dtype == torch.bool and not any(others)
    return first if is_mask and not nodes.arguments(node).get("accumulate") else None


def _rows_stay_apart(masked: list[Node]) -> bool:
    """Tell whether each selected row is computed by itself, and goes nowhere but back under the same mask."""
    selections = [node for node in masked if nodes.op(node) == "index"]
    counts = {symbol for node in selections for symbol in free_unbacked_symbols(nodes.example(node).shape[0])}

    def has_rows(node: Node) -> bool:
        tensors = [
            x for x in pytree.tree_leaves(nodes.example(node)) if isinstance(x, torch.Tensor) and x.ndim
        ]
        return bool(tensors) and all(counts & set(free_unbacked_symbols(x.shape[0])) for x in tensors)

    def mixes_rows(user: Node, rank: int) -> bool:
        given = nodes.arguments(user) if schema_of(user.target) else {}
        axes = pytree.tree_leaves([given.get("dim"), given.get("dims")])
        return any(axis in (0, -rank) for axis in axes) or nodes.op(user) in ("index", "matmul", "mm")

    def is_harmless(user: Node, node: Node) -> bool:
        if user in masked or nodes.is_assertion(user) or nodes.op(user) == "sym_size":
            return True
        return has_rows(user) and not (nodes.is_tensor(node) and mixes_rows(user, nodes.example(node).ndim))

    rows = filter(has_rows, masked[0].graph.nodes)
    return bool(counts) and all(is_harmless(user, node) for node in rows for user in node.users)


def _all_rows(given: dict[str, Any]) -> torch.Tensor:
    """Give every row. A selected one takes the place of the others, on which the code may index out of range."""
    x, mask = given["self"], given["indices"][0]
    rows, chosen = x.reshape(-1, *x.shape[mask.ndim :]), mask.reshape(-1)
    stand_in = rows.index_select(0, chosen.float().argmax(0, keepdim=True))
    return torch.where(chosen.reshape(-1, *[1] * (rows.ndim - 1)), rows, stand_in)


def _merged(given: dict[str, Any]) -> torch.Tensor:
    x, mask, values = given["self"], given["indices"][0], given["values"]
    has_rows = values.ndim > x.ndim - mask.ndim and not isinstance(values.shape[0], int)
    if has_rows:
        # The example still has the number of selected rows, so the shape is spelled without it.
        values = torch.ops.aten.reshape(values, [*mask.shape, *values.shape[1:]])
    return torch.where(mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)), values, x)
