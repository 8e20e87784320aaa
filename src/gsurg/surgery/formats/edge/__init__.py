"""ExecuTorch: lowering to its edge dialect and to XNNPACK, and the `.pte` files that come of it."""
