"""`slice-mean`: makes a VAE encoder return the mean of its latents, and stop computing their scale.

`reasoning` is the whole pass. It reads and edits the graph through `Encoder`, which `onnx` and `aten` implement.
The result is checked against the original with its noise at zero, without the outputs that need the scale.
"""
