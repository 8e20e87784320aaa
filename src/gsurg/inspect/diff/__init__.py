"""Compares two stages, A and B: which values correspond, which nodes changed, and where the numbers diverge.

May import `inspect.snapshot`, `surgery` and `host`.
"""
