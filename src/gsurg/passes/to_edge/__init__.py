"""`to-edge`: converts a torch program to ExecuTorch's edge dialect, ready for XNNPACK."""
