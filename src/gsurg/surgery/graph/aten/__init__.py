"""Reads and edits programs from `torch.export`, at the ATen level and in ExecuTorch's edge dialect."""
