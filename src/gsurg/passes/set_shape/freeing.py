"""Decides whether a graph allows a fixed axis to become dynamic, by running it at the old size and at others."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from gsurg.surgery.errors import CheckError, RunError
from gsurg.surgery.graph.dims import Dims
from gsurg.surgery.graph.onnx.graphs import ancestors, attribute, name_of, op, operand, reads
from gsurg.surgery.graph.onnx.rows import describe_node
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.samples.family import repeated
from gsurg.surgery.samples.sample import Gap
from gsurg.surgery.verify.metrics import compare

Places = Mapping[tuple[str, int], int]
"""The old size of each freed axis, by input and axis."""
_MAY_HOLD_A_SIZE = frozenset(
    {"Reshape", "Slice", "Gather", "Resize", "Expand", "Split", "AveragePool", "MaxPool", "LpPool"}
)
_LEAST_ROW_SNR = 60.0
"""A row in a batch may round otherwise than by itself. Rows that mix differ by far more."""


def check(model: ir.Model, context: PassContext, name: str, places: Places) -> None:
    """Raise CheckError, with the node, if the graph relies on the old size of the dimension `name`."""
    program = context.program.succeeded_by(model)
    feeds = _at_pinned_sizes(context.sampler.feeds_for(context.program)[0], program)
    doubled = _resized(feeds, places, 2)
    nodes = [node for node in model.graph if op(node) != "Constant"]
    watched = [v for node in nodes if op(node) in _MAY_HOLD_A_SIZE for v in (*reads(node), node.outputs[0])]
    probe = Probe(list(dict.fromkeys(map(name_of, watched))))

    def refuse(node: ir.Node, reason: str) -> CheckError:
        return CheckError(
            f"{name} cannot be dynamic: the {describe_node(node)} {reason}. "
            "Export the model again with that axis dynamic."
        )

    for other in (doubled, _resized(feeds, places, 3)):
        if failing := _first_failing(program, nodes, other):
            raise refuse(failing, "does not run at another size")
    if watched:
        old, new = map(program.session(probe), (feeds, doubled))
        for node in nodes:
            if op(node) in _MAY_HOLD_A_SIZE and (size := next(_held_sizes(node, old, new), None)):
                raise refuse(node, f"is written for a size of {size:,}")
    if Dims(program.signature().inputs).is_batch(name) and set(places.values()) == {1}:
        _require_rows_apart(program, feeds, places, name)
    else:
        what = f"other sizes of {name}, at which the result runs but the original does not"
        context.bridge.gaps.append(Gap(what, "compare it with the source model there"))


def _at_pinned_sizes(feeds: Arrays, program: Program) -> Arrays:
    """The same request may pin other axes, at which the old model's feeds have any size."""
    fitted = dict(feeds)
    for port in (port for port in program.signature().inputs if port.name in feeds and port.shape):
        sizes = zip(port.shape or (), np.shape(feeds[port.name]), strict=True)
        shape = tuple(dim if isinstance(dim, int) else size for dim, size in sizes)
        fitted[port.name] = repeated(feeds[port.name], shape)
    return fitted


def _resized(feeds: Arrays, places: Places, factor: int) -> Arrays:
    def shape(name: str) -> tuple[int, ...]:
        sizes = enumerate(np.shape(feeds[name]))
        return tuple(size * factor if (name, axis) in places else size for axis, size in sizes)

    return {name: repeated(each, shape(name)) for name, each in feeds.items()}


def _first_failing(program: Program, nodes: list[ir.Node], feeds: Arrays) -> ir.Node | None:
    """Bisect for the first node that does not run on these feeds."""

    def runs(count: int) -> bool:
        inner = ancestors(value for node in nodes[:count] for value in reads(node))
        ends = [name_of(node.outputs[0]) for node in nodes[:count] if node not in inner]
        try:
            program.session(Probe(ends))(feeds)
        except RunError:
            return False
        return True

    good, bad = 0, len(nodes)
    if runs(bad):
        return None
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if runs(middle) else (good, middle)
    return nodes[bad - 1]


def _held_sizes(node: ir.Node, old: Arrays, new: Arrays) -> Iterator[int]:
    """Yield the size of each axis that grew, and that the node still treats as it did: it runs, but wrongly."""

    def constant(index: int) -> list[int]:
        name = name_of(operand(node, index))
        return np.ravel(old[name]).tolist() if name and np.array_equal(old[name], new[name]) else []

    before, after = (np.shape(each[name_of(node.inputs[0])]) for each in (old, new))
    result, grown_result = (np.shape(each[name_of(node.outputs[0])]) for each in (old, new))
    for axis in (axis for axis, sizes in enumerate(zip(before, after, strict=False)) if sizes[0] != sizes[1]):
        size, from_end = before[axis], axis - len(before)
        match op(node):
            case "Reshape":
                is_held = result[: axis + 1] == before[: axis + 1] and grown_result[axis] == size
                is_held |= (
                    axis > 0 and result[from_end:] == before[from_end:] and grown_result[from_end] == size
                )
            case "Slice":
                axes = [each % len(before) for each in constant(3) or range(len(constant(2)))]
                is_held = (axis, size) in zip(axes, constant(2), strict=False)
            case "Gather":
                is_held = attribute(node, "axis", 0) in (axis, from_end) and size - 1 in constant(1)
            case "Resize" | "Expand" | "Split":
                is_held = grown_result[from_end] == result[from_end]
            case _:
                is_held = axis >= 2 and attribute(node, "kernel_shape")[axis - 2] == size
        if is_held:
            yield size


def _require_rows_apart(program: Program, feeds: Arrays, places: Places, name: str) -> None:
    """A batch has a reference after all: each of its rows must give what it gives by itself."""
    rng, run = np.random.default_rng(0), program.session()
    other = dict(feeds)
    for key in (key for key, _ in places):
        shuffled = rng.permutation(feeds[key].ravel()).reshape(feeds[key].shape)
        other[key] = shuffled * 2 if shuffled.dtype.kind == "f" else shuffled
    together = run(feeds | {key: np.concatenate([feeds[key], other[key]], axis) for key, axis in places})
    first, second = run(feeds), run(other)
    for output, both in together.items():
        grown = [a for a, size in enumerate(np.shape(both)) if np.shape(first[output])[a:][:1] != (size,)]
        expected = np.concatenate([first[output], second[output]], grown[0]) if grown else second[output]
        if not compare(output, "", expected, both).holds(_LEAST_ROW_SNR):
            raise CheckError(
                f"{name} cannot be a batch: each clip changes the others' {output!r}{_mixing(program)}. "
                "Export the model again with a dynamic batch."
            )


def _mixing(program: Program) -> str:
    """Name a reduction over all axes, which is the usual cause."""
    rows = (row for row in program.rows() if row.op.startswith("Reduce") and "axes" not in row.attributes)
    return next((f", perhaps in the {row.describe()}" for row in rows if len(row.inputs) == 1), "")
