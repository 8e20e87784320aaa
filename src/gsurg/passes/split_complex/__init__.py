"""Turns every complex tensor into a pair of real ones.

On a torch program, `pair` is the arithmetic, `rules` and `fourier` say what each operator becomes, and `aten`
walks the graph. An ONNX graph has no complex type, so there `onnx` removes what the exporter left of it.
"""
