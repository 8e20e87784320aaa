"""Moves an iSTFT head to the host.

A head is recognised by what it computes. `flow` proposes the nodes that might turn a spectrum into frames.
All that is linear after them is treated as a black box, whose parameters `fit` recovers from impulses.
`elements` follows single elements through what comes before and after, and writes that down as formulas.
`head` joins these into a host step and checks it, and `onnx` or `aten` cuts the graph. All this reads
ONNX, so `mirror` shows a torch program as if it were that.
"""
