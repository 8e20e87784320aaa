"""`lower-istft`: keeps an iSTFT in the graph, as a convolution that every runtime runs fast.

`search` finds the iSTFTs, `_shared.spectral.synthesis` makes their kernels, and `onnx` and `aten` write them.
"""
