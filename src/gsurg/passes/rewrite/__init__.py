"""The engine behind `fold` and `optimize`: one worklist, rules indexed by their root operator."""

from gsurg.passes.rewrite.editor import Editor
from gsurg.passes.rewrite.engine import rewrite
from gsurg.passes.rewrite.rules import Decline, Replacement, RuleSet

__all__ = ["Decline", "Editor", "Replacement", "RuleSet", "rewrite"]
