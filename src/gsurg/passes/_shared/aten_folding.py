"""Constant folding on an exported program, for `fold` and for the conversion to the edge level."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.nodes import compute
from gsurg.surgery.graph.growth import Growth
from gsurg.surgery.private_api.torch import pytree
from gsurg.surgery.run.context import Context


def fold(program: ExportedProgram, context: Context, max_growth_mb: float) -> tuple[ExportedProgram, int]:
    """Replace what is constant by weights. Return the program, and how many nodes were computed."""
    editor = Editor(program)
    growth = Growth(max_growth_mb)
    reasons = growth.plan(lambda: _choose(editor, growth))
    folded = dict.fromkeys(node for node, reason in reasons.items() if reason is None)
    for node, reason in reasons.items():
        if reason is not None:
            context.decline(nodes.describe_node(node), reason)
    values: dict[Node, Any] = dict(editor.weights)
    last_reader = {each: node for node in folded for each in node.all_input_nodes}
    results = {}
    for node in folded:
        with torch.no_grad():
            values[node] = compute(node, values)
        if not all(user in folded or nodes.is_assertion(user) for user in node.users):
            results[node] = editor.constant(values[node], node.name)
        for each in (node, *node.all_input_nodes):
            if last_reader.get(each, node) is node:
                del values[each]
    for node, constant in results.items():
        editor.replace(node, constant)
    context.changed("fold", [node.name for node in folded])
    return editor.finish(), len(folded)


def _choose(editor: Editor, growth: Growth) -> dict[Node, str | None]:
    """Return the nodes whose inputs will be constant, in order, each with the reason not to fold it, if any."""
    constant = set(editor.weights)
    for node in editor.graph.nodes:
        if _is_computable(node) and constant.issuperset(node.all_input_nodes):
            constant.add(node)

    reasons: dict[Node, str | None] = {}
    stored = set(editor.weights)
    for node in editor.graph.nodes:
        inputs = node.all_input_nodes
        if node.op == "call_function" and node in constant and stored.issuperset(inputs):
            freed = [
                each for each in inputs if all(u in constant or nodes.is_assertion(u) for u in each.users)
            ]
            is_item = nodes.op(node) == "getitem"
            reasons[node] = None if is_item else growth.objection(_bytes(node), sum(map(_bytes, freed)))
            if reasons[node] is None:
                stored.add(node)
    return reasons


def _is_computable(node: Node) -> bool:
    """Tell whether a node may become a weight. Dequantizing one would hide its quantization from the runtime."""
    if node.op != "call_function" or nodes.is_random(node) or "quantize" in nodes.op(node):
        return False
    leaves = pytree.tree_leaves(nodes.example(node))
    # A weight holds one tensor, so several are computed only if each can then be picked out.
    is_whole = nodes.is_tensor(node) or all(
        nodes.op(user) == "getitem" and _is_computable(user) for user in node.users
    )
    is_static = all(isinstance(x, torch.Tensor) and isinstance(x.numel(), int) for x in leaves)
    return bool(leaves) and is_whole and is_static and all(user.op != "output" for user in node.users)


def _bytes(node: Node) -> int:
    return sum(x.numel() * x.element_size() for x in pytree.tree_leaves(nodes.example(node)))
