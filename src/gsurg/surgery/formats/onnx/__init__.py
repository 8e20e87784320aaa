"""Reads and writes ONNX files, leaving their weights on disk until they are needed. May import `graph`."""
