"""Rids a program of what torch would fail on when it decomposes it."""

from torch.export import ExportedProgram

from gsurg.surgery.graph.aten.rebuild import drop_dead_nodes, fake_mode


def mend(program: ExportedProgram) -> None:
    # A check on a tensor's values, such as `torch._check_tensor_all`, has no form in ONNX or ExecuTorch.
    drop_dead_nodes(program)
    # torch's loader files the range of a size such as P+S among the symbols', and then fails on meeting it there.
    ranges = getattr(fake_mode(program).shape_env, "var_to_range", {})
    for size in [size for size in ranges if not size.is_Symbol]:
        del ranges[size]
