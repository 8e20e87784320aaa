"""Finds a torch program's problems on a target, from the rows that describe its nodes."""

from collections.abc import Iterator

from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.programs.program import Program
from gsurg.targets.findings import Finding, Place, Problem, grouped

_INVERSE_FOURIER = ("istft", "fft_irfft", "fft_ifft", "_fft_c2r")
_OUTSIDE = "it runs outside XNNPACK"
_REFITTED = ("split_with_sizes_copy", "split_copy", "mean", "sum", "repeat")
_DELEGATED = ("executorch_call_delegate", "XnnpackBackend")
_NO_KERNELS = (*_DELEGATED, "output", "getitem", "sym_size", "executorch_prim")


def findings(program: Program, target: str) -> list[Finding]:
    # A row with no type gives a size, unless it gives several tensors, which getitem then picks from.
    tuples = {row.inputs[0] for row in program.rows() if row.op == "getitem"}
    return grouped(
        (row.op, problem, Place(row.name, row.scope, row.source))
        for row in program.rows()
        if row.types != [""] or row.outputs[0] in tuples
        for problem in _problems(row, program.level, target)
    )


def _problems(row: Row, level: str, target: str) -> Iterator[Problem]:
    if level == "pte":
        if not row.op.startswith(_NO_KERNELS):
            yield Problem("fallback", "operator", _OUTSIDE)
    elif level == "edge":
        if row.op in _REFITTED:
            yield Problem("fallback", "operator", f"as it is, {_OUTSIDE}", ("fit-xnnpack",))
    elif row.op in _INVERSE_FOURIER:
        yield Problem("fail", "type", "it takes complex numbers", ("lower-istft", "split-complex"))
    elif row.op != "output" and any(kind.startswith("complex ") for kind in row.types):
        yield Problem("fail", "type", "it gives complex numbers", ("split-complex",))
    elif target == "xnnpack":
        yield from _for_xnnpack(row)


def _for_xnnpack(row: Row) -> Iterator[Problem]:
    is_pad = row.op == "pad" or row.op.startswith(("reflection_pad", "replication_pad"))
    if is_pad and row.attributes.get("mode", row.op) not in ("constant", "pad"):
        yield Problem("fallback", "attribute", f"it pads by index lookups, so {_OUTSIDE}", ("same-padding",))
    elif row.attributes.get("padding") == "same":
        yield Problem("fallback", "attribute", 'its padding is "same", not explicit', ("same-padding",))
    elif row.op == "col2im":
        yield Problem("fallback", "operator", _OUTSIDE, ("lower-istft",))
    elif row.op == "conv_transpose1d" and row.types[0].split(",")[-2:-1] == ["1"]:
        yield Problem("fallback", "operator", "as an iSTFT, XNNPACK runs it slowly", ("lower-istft",))
