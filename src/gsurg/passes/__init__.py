"""One file or folder for each pass. `catalog.builtin` declares them.

No pass imports another: what two of them need lives in `_shared`. May import `surgery` and `host`.
"""
