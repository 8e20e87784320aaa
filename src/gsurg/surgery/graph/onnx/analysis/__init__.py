"""Infers what holds for each value at every input size: its type, its shape and, if known, its content.

`engine` drives the inference. May import `graph.onnx`'s own modules, but not `rewrite` or `opsets`.
"""

from gsurg.surgery.graph.onnx.analysis.engine import Analysis
from gsurg.surgery.graph.onnx.analysis.facts import Facts

__all__ = ["Analysis", "Facts"]
