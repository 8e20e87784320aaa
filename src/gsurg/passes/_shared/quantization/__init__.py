"""Turns weight matrices into integers, in the same way at every level and for any number of bits.

`grid` and `gptq` are the arithmetic, in NumPy. `matrix` describes a weight and the nodes that read it, and `layout`
views any weight as a matrix. `calibration` records activations for GPTQ, and `without_data` works from the weights
alone. The `onnx_*` and `aten_*` modules find weights at each level, and write them back.
May import `_shared.lossy` and `surgery`.
"""
