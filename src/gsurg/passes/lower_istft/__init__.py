"""Keeps an iSTFT in the graph, as a convolution that every runtime runs fast.

`search` finds the iSTFTs with the probes of `strip-istft`, `synthesis` is their arithmetic in NumPy, and `onnx`
and `aten` put that into a graph.
"""
