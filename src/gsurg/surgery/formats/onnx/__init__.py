"""Reads and writes ONNX files, leaving their weights on disk until they are needed."""

import gsurg.surgery.graph.onnx  # noqa: F401
