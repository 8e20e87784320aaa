"""Rewrites a torch program's complex tensors as pairs of real ones.

`pair` is the arithmetic, `rules` and `fourier` say what each operator becomes, and `splitter` walks the graph.
May import `spectral`, `surgery` and `host`.
"""
