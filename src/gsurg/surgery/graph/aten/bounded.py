"""An operator that reads a size from a tensor, and that tracing treats as it does the size of an input.

With `item`, each of ExecuTorch's dozens of retraces would make a new symbol about which nothing is known, and stop at
the first guard on it. This operator has one symbol, with an example and a bound, and becomes `item` after the last.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.fx import GraphModule

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import SMALLEST_TRACED
from gsurg.surgery.private_api.torch import detect_fake_mode, new_size, read_scalar, set_range

_NAME = "gsurg::bounded_size"
_SIZES: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()
"""For each program's shape environment, the symbol of each key."""


def _symbolic(count: torch.Tensor, key: str, example: int, bound: int) -> Any:
    env = detect_fake_mode([count]).shape_env
    known = _SIZES.setdefault(env, {})
    if (name := f"{key}_{example}_{bound}") not in known:
        size = new_size(env, name, example)
        set_range(size, SMALLEST_TRACED, bound)
        known[name] = size.node.expr
    return env.create_symintnode(known[name], hint=example)


torch.library.define(_NAME, "(Tensor count, str key, int example, int bound) -> SymInt")
torch.library.impl(_NAME, "default", lambda count, *_: int(count))
torch.library.register_fake(_NAME, _symbolic)
bounded_size = torch.ops.gsurg.bounded_size.default


def as_items(module: GraphModule) -> None:
    """Put `item` in the operator's place, and restore each bound, which a guard may have narrowed."""
    for node in module.graph.nodes:
        if nodes.op(node) == _NAME:
            set_range(nodes.example(node), SMALLEST_TRACED, nodes.arguments(node)["bound"])
            node.target, node.args, node.kwargs = read_scalar, node.args[:1], {}
    module.recompile()
