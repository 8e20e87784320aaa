"""The engine that folds constants and runs rewrite rules, for `fold`, `optimize`, `fuse` and others.

May import `graph.onnx`'s own modules and `analysis`. The rules themselves live with the passes.
"""

from gsurg.surgery.graph.onnx.rewrite.editor import Editor
from gsurg.surgery.graph.onnx.rewrite.engine import rewrite
from gsurg.surgery.graph.onnx.rewrite.rules import Decline, Replacement, RuleSet

__all__ = ["Decline", "Editor", "Replacement", "RuleSet", "rewrite"]
