"""Widens a float16 or bfloat16 model to float32. May import `_shared.lossy` and `surgery`."""
