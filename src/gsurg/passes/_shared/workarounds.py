"""Applies a conversion's workarounds: equal forms for the operators that its exporter or runtime gets wrong."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.values import Formulas
from gsurg.surgery.graph.values import Evaluator
from gsurg.surgery.private_api.torch import schema_of

Rule = Callable[[str, dict[str, Any]], Any]
"""Computes a node's value in plain torch, from its operator's name and its arguments."""

_LOW_SIZES, _DRAWS = 64, 256
"""A formula's sign is tested at the smallest sizes, where an offset outweighs them, and at random ones."""
_OPEN_RANGE = 1 << 20  # stands for the largest size of an axis that has no upper bound


def rewritten(program: ExportedProgram, rule_for: Callable[[Node, "Signs"], Rule | None]) -> ExportedProgram:
    """Replace each node for which `rule_for` gives a rule by the trace of that rule."""
    signs = Signs(program)
    if not any(rule_for(node, signs) for node in program.graph.nodes):
        return program
    editor = Editor(program)
    signs = Signs(editor.program)
    for node in list(editor.graph.nodes):
        if rule := rule_for(node, signs):
            given = nodes.arguments(node) if schema_of(node.target) else {"operands": node.args}
            result = editor.trace(rule, nodes.op(node), given, at=node)
            if isinstance(result, Node):
                editor.replace(node, result)
            for item in () if isinstance(result, Node) else list(node.users):
                editor.replace(item, result[item.args[1]])
    return editor.finish()


class Signs:
    """Tells which sizes can be negative. torch cannot prove even that `8 * ceil(T / 8) - T` is not."""

    def __init__(self, program: ExportedProgram) -> None:
        self._interface = Interface.of(program)
        self._formulas = Formulas(program, self._interface)

    def may_be_negative(self, operand: Any) -> bool:
        size = nodes.example(operand) if isinstance(operand, Node) else operand
        if statically_known_true(size >= 0):
            return False
        formula = self._formulas.of(size)
        return formula is None or bool(np.any(self._evaluate(formula) < 0))

    @cached_property
    def _evaluate(self) -> Evaluator:
        """Evaluate at the low end of each range, at its top, and at sizes drawn from all of it."""
        dims, rng, columns = self._interface.dims(), np.random.default_rng(0), {}
        for name in dims.places:
            low, high = self._interface.ranges.get(name, (1, None))
            high = high or _OPEN_RANGE
            first = np.minimum(low + np.arange(_LOW_SIZES), high)
            columns[name] = [*first, high, *rng.integers(low, high + 1, _DRAWS)]
        rows = [
            dims.resolve(dict(zip(columns, map(int, sizes), strict=True)))
            for sizes in zip(*columns.values(), strict=True)
        ]
        return Evaluator(
            {name: list(np.array([row[name] for row in rows]).T) for name in self._interface.inputs}
        )
