"""Finds out from data flow what values an input may hold."""

from collections.abc import Iterator

from torch.fx import Node

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.ports import InputUse

_CARRIERS = frozenset(
    {"_to_copy", "alias", "cat", "clone", "contiguous", "expand", "flatten", "permute", "repeat", "reshape"}
    | {"select", "slice", "squeeze", "to", "transpose", "unsqueeze", "view", "unbind", "getitem", "split"}
)
_COMPARISONS = frozenset({"lt", "le", "gt", "ge"})
_TAKE_MASKS = frozenset({"add", "scaled_dot_product_attention"})


def input_use(node: Node, name: str) -> InputUse:
    use = InputUse()
    is_float = nodes.is_tensor(node) and nodes.example(node).is_floating_point()
    for user, value in _real_uses(node):
        if limit := _index_limit(user, value):
            use.index_limit = min(limit, use.index_limit or limit)
        elif nodes.op(user) in _COMPARISONS:
            use.is_length |= any(nodes.op(_origin(each)) == "arange" for each in user.all_input_nodes)
        elif nodes.op(user) in _TAKE_MASKS and is_float and "mask" in name.lower():
            use.is_additive_mask = True
    return use


def _real_uses(node: Node) -> Iterator[tuple[Node, Node]]:
    """Yield each node that computes with this one's numbers, and its operand, skipping nodes that only move them."""
    pending, seen = [node], {node}
    while pending:
        value = pending.pop()
        for user in value.users:
            if nodes.op(user) not in _CARRIERS:
                yield user, value
            elif user not in seen:
                seen.add(user)
                pending.append(user)


def _origin(node: Node) -> Node:
    while nodes.op(node) in _CARRIERS:
        node = node.all_input_nodes[0]
    return node


def _index_limit(user: Node, indices: Node) -> int | None:
    name, args = nodes.op(user), user.args
    if name == "embedding" and args[1] is indices:
        axis = 0
    elif name in ("index_select", "gather") and args[2] is indices:
        axis = args[1]
    elif name == "index" and indices in args[1]:
        axis = args[1].index(indices)
    else:
        return None
    size = nodes.example(args[0]).shape[axis]
    return size if isinstance(size, int) else None
