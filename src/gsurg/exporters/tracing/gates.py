"""Makes one trace serve both sides of a branch that only pads or crops, as `if T % 8: x = pad(x, 8 - T % 8)` does.

The first operator after the branch is multiplied out by the condition, so that it does nothing where that is false.
This is a guess at what the other side does, and the check decides whether it was right.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from gsurg.surgery.graph.aten import nodes


def _is_positive(size: Any) -> Any:
    return torch.sym_min(torch.sym_max(size, 0), 1)


_INDICATORS: dict[Any, Callable[[Any], Any]] = {
    operator.gt: _is_positive,
    operator.ge: lambda difference: _is_positive(difference + 1),
    operator.lt: lambda difference: _is_positive(-difference),
    operator.le: lambda difference: _is_positive(1 - difference),
    operator.ne: lambda difference: _is_positive(torch.sym_max(difference, -difference)),
    operator.eq: lambda difference: 1 - _is_positive(torch.sym_max(difference, -difference)),
}
"""For each comparison of two sizes, a function of their difference that is 1 where it holds and else 0."""


def is_comparison(node: Node) -> bool:
    return node.target in _INDICATORS and all(
        isinstance(_size(each), int | torch.SymInt) for each in node.args
    )


def can_gate(name: str, args: Any, result: Any) -> bool:
    if name == "__getitem__":
        return result.ndim == args[0].ndim and len(_resized_axes(args[0], result)) == 1
    return name in ("pad", "cat", "concat", "concatenate")


class Gate:
    def __init__(self, comparison: Node, is_true: bool) -> None:
        self._comparison, self._is_true = comparison, is_true

    def call(self, name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Call a torch function, in a gated form if `can_gate` holds for it."""
        if name == "pad":
            given = dict(zip(("input", "pad", "mode", "value"), args, strict=False)) | kwargs
            return function(**given | {"pad": [self._amount(each) for each in given["pad"]]})
        result = function(*args, **kwargs)
        if not can_gate(name, args, result):
            return result
        if name == "__getitem__":
            [axis], x = _resized_axes(args[0], result), args[0]
            return x.narrow(axis, 0, x.shape[axis] - self._amount(x.shape[axis] - result.shape[axis]))
        axis = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis", 0))
        kept = args[0][0].shape[axis]
        return result.narrow(axis, 0, kept + self._amount(result.shape[axis] - kept))

    def _amount(self, amount: Any) -> Any:
        left, right = self._comparison.args
        if isinstance(left, Node) and left.target is operator.mod and isinstance(right, int) and not right:
            size, multiple = map(_size, left.args)
            if statically_known_true(amount == multiple - size % multiple):
                # In this form the size cancels from the padded length, whose formula then stays short.
                return (size + multiple - 1) // multiple * multiple - size
        holds = _INDICATORS[self._comparison.target](_size(left) - _size(right))
        return amount * (holds if self._is_true else 1 - holds)


def _size(operand: Any) -> Any:
    return nodes.example(operand) if isinstance(operand, Node) else operand


def _resized_axes(before: Tensor, after: Tensor) -> list[int]:
    pairs = enumerate(zip(before.shape, after.shape, strict=True))
    return [axis for axis, (old, new) in pairs if not statically_known_true(old == new)]
