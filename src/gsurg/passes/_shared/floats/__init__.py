"""Follows float32 values through a model, to find the operators whose role needs full precision.

`flow` describes a model in the same terms at every level, `onnx_flow` and `aten_flow` build that description, and
`structure` reads it. May import `_shared.lossy` and `surgery`.
"""
