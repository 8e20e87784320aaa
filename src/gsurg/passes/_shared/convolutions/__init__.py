"""Other forms of a one-dimensional convolution, which `fuse` writes for speed and `int8` must write or undo.

May import `surgery`.
"""
