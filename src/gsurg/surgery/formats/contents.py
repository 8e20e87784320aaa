"""Looks into the values of a program at any level."""

from collections.abc import Iterator
from typing import Any

from gsurg.surgery.formats.program import Arrays, Program


def stored_values(program: Program) -> Iterator[tuple[str, Any]]:
    """Each weight and constant by its name in the rows, read one at a time."""
    if program.level == "onnx":
        from gsurg.surgery.formats.onnx import contents as onnx_contents

        yield from onnx_contents.stored_values(program)
    elif program.level != "pte":
        from gsurg.surgery.formats.aten import contents as aten_contents

        yield from aten_contents.stored_values(program)


def element_counts(program: Program, feeds: Arrays) -> dict[str, int]:
    """How large the computed values are on these feeds, where that can be told. Raises RunError."""
    if program.level == "onnx":
        from gsurg.surgery.formats.onnx import contents as onnx_contents

        return onnx_contents.element_counts(program, feeds)
    from gsurg.surgery.formats.aten import contents as aten_contents

    return aten_contents.element_counts(program, feeds)
