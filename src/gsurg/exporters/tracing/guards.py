"""Follows what torch assumes about sizes while it traces, and puts each assumption down to a line of the model."""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from gsurg.exporters.tracing.findings import NUMBER_COMPARES, Findings, model_line
from gsurg.exporters.tracing.ratio import NoFormula
from gsurg.exporters.tracing.replay import Replay
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import SMALLEST_TRACED, Interface
from gsurg.surgery.private_api.torch import detect_fake_mode

_EXACT_IN_FLOAT32 = 1 << 22
"""Up to this numerator, a few float32 roundings cannot carry a fraction over an integer."""
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class GuardLog:
    def __init__(self, inputs: Sequence[Tensor], interface: Interface, findings: Findings) -> None:
        self._env, self._findings = detect_fake_mode(inputs).shape_env, findings
        described = zip(inputs, interface.inputs.values(), interface.axis_bounds.values(), strict=True)
        axes = [
            (size, dim, low, high)
            for x, shape, ranges in described
            for size, dim, (low, high) in zip(x.shape, shape, ranges, strict=True)
            if isinstance(size, torch.SymInt)
        ]
        self._dynamic = [size for size, *_ in axes]
        self._names = {size.node.expr: sympy.Symbol(str(dim)) for size, dim, *_ in axes}
        self._tops = {size.node.expr: high for size, _, _, high in axes if high}
        self._bottoms = {size.node.expr: max(low, SMALLEST_TRACED) for size, _, low, _ in axes}
        self._guards_seen, self._symbols_seen = len(self._env.guards), len(self._env.var_to_range)
        self._asserts_seen: set[int] = set()

    def update(self, *, is_branch: bool) -> None:
        """Take in what was assumed since the last call: by the model's own Python, or else by an operator."""
        env, findings = self._env, self._findings
        if guards := env.guards[self._guards_seen :]:
            self._guards_seen, place = len(env.guards), ": ".join(model_line())
            if is_branch:
                findings.branches |= {guard.expr: place for guard in guards}
            if not findings.frozen and any(size.node.expr.is_number for size in self._dynamic):
                findings.frozen = f"{guards[-1].expr.xreplace(self._names)}, at {place}"
        if env.num_deferred_runtime_asserts != len(self._asserts_seen):
            asserts = {id(each): each for group in env.deferred_runtime_asserts.values() for each in group}
            # The others are checks that the code states, and no guesses.
            guesses = (each for key, each in asserts.items() if key not in self._asserts_seen)
            if is_branch and any(each.msg.startswith("propagate_real_tensors") for each in guesses):
                findings.assume(NUMBER_COMPARES)
            self._asserts_seen.update(asserts)

    def passes_through(self, size: Any, number: int) -> bool:
        """Tell whether a size lies on both sides of a number within the declared ranges."""
        if not isinstance(size, torch.SymInt):
            return False
        least, most = (sympy.sympify(size.node.expr.xreplace(ends)) for ends in (self._bottoms, self._tops))
        return bool(least.is_number and most.is_number and least < number < most)

    def check_float32(self, numerator: Any) -> None:
        """Raise NoFormula if float32 would round a size's fraction away within the declared ranges."""
        largest = (
            numerator.node.expr.xreplace(self._tops) if isinstance(numerator, torch.SymInt) else numerator
        )
        if getattr(largest, "free_symbols", None):
            self._findings.assume("a size stays short enough for float32 to hold its fraction")
        elif abs(largest) >= _EXACT_IN_FLOAT32:
            raise NoFormula

    def learn_sizes(self, graph: Graph, replay: Replay) -> None:
        """Give torch the example's value of each new size that depends on data, for the guards that it cannot prove."""
        if len(self._env.var_to_range) != self._symbols_seen:
            self._symbols_seen = len(self._env.var_to_range)
            for node in (node for node in graph.nodes if "unbacked_bindings" in node.meta):
                for symbol, axis in self._unknown_symbols(node):
                    real = replay.value(node)
                    self._env.set_real_tensor_prop_unbacked_vals(
                        symbol, real + 0 if axis is None else real.shape[axis]
                    )

    def _unknown_symbols(self, node: Node) -> Iterator[tuple[Any, int | None]]:
        example = nodes.example(node)
        for axis, size in enumerate(example.shape) if isinstance(example, Tensor) else [(None, example)]:
            if isinstance(size, _SYMBOLIC):
                # torch writes an unknown truth value as `Eq(u0, 1)`.
                symbol = size.node.expr.lhs if size.node.expr.is_Equality else size.node.expr
                is_new = symbol not in self._env.real_tensor_prop_unbacked_vals
                if symbol.is_Symbol and is_new and free_unbacked_symbols(symbol):
                    yield symbol, axis
