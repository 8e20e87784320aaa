"""What holds for each value of a graph at every input size: its type, its shape and, if known, its content."""

from gsurg.surgery.graph.onnx.analysis.engine import Analysis
from gsurg.surgery.graph.onnx.analysis.facts import Facts

__all__ = ["Analysis", "Facts"]
