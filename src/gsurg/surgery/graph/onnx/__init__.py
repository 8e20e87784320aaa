"""Reads and edits ONNX graphs, on onnx-ir."""

from gsurg.surgery.deferred import deferring

# Only arithmetic on onnx-ir's symbolic sizes needs these, and they are a third of a short run.
with deferring("sympy", "onnx_ir._symbolic_shapes"):
    import onnx_ir  # noqa: F401
