"""Reads and edits graphs: `onnx` on onnx-ir, `aten` on torch's exported programs.

The modules beside this file describe a graph in the same way at every level. Of `surgery`, imports only `private_api`.
"""
