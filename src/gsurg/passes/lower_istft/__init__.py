"""`lower-istft`: keeps an iSTFT in the graph, as a convolution that every runtime runs fast.

`_shared.istft_head.linear` finds the iSTFTs, and `_shared.spectral.synthesis` makes their kernels.
"""
