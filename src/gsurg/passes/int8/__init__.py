"""Stores weights in 8 bits and, given real inputs, computes in integers where that is faster and the budget holds.

A `Form` finds the weights of one kind of graph and writes the result: `onnx_operators`, `onnx_qdq` or `aten`.
`choose` runs the job for all of them, trying `versions`. `activations` and `weights` are the arithmetic, in
NumPy. May import `_shared` and `surgery`.
"""
