"""The engine behind `fold` and `optimize`: one worklist, rules indexed by their root operator."""

from gsurg.surgery.graph.onnx.rewrite.editor import Editor
from gsurg.surgery.graph.onnx.rewrite.engine import rewrite
from gsurg.surgery.graph.onnx.rewrite.rules import Decline, Replacement, RuleSet

__all__ = ["Decline", "Editor", "Replacement", "RuleSet", "rewrite"]
