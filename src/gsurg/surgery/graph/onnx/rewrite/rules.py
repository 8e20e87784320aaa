"""Declares rewrite rules, and indexes them by the operator at their root."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

if TYPE_CHECKING:
    from gsurg.surgery.graph.onnx.rewrite.editor import Editor

Replacement = ir.Value | Sequence[ir.Value | None] | None
"""What takes the place of the root's outputs. None if the rule does not match."""
Rule = Callable[[ir.Node, "Editor"], Replacement]


class Decline(Exception):
    """The pattern matched, but rewriting it would be wrong or harmful. The user sees the reason."""


class RuleSet:
    """Rules by their root: the last node of their pattern, so that they look only at nodes that are final.

    Each rule must leave fewer nodes, or move the root nearer to the inputs, so that rewriting ends.
    """

    def __init__(self, *others: RuleSet) -> None:
        self.by_root: dict[str, list[Rule]] = {}
        for other in others:
            for root, rules in other.by_root.items():
                self.by_root.setdefault(root, []).extend(rules)

    def at(self, *roots: str | Iterable[str]) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for group in roots:
                for root in [group] if isinstance(group, str) else group:
                    self.by_root.setdefault(root, []).append(rule)
            return rule

        return register
