"""Reads and edits programs from `torch.export`, at the ATen level and in ExecuTorch's edge dialect.

Start at `nodes` to read a program, and at `editor` to change one. May import `private_api` and the level-neutral
modules of `graph`. Only `lower` and `edge_writer` need ExecuTorch.
"""
