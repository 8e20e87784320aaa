"""Mends the sizes of a program that was read from a file, before torch decomposes it."""

from torch.export import ExportedProgram

from gsurg.surgery.formats.aten.rebuild import fake_mode


def forget_derived_ranges(program: ExportedProgram) -> None:
    """torch's loader files the range of a size such as P+S among the symbols', and then fails on meeting it there."""
    ranges = getattr(fake_mode(program).shape_env, "var_to_range", {})
    for size in [size for size in ranges if not size.is_Symbol]:
        del ranges[size]
