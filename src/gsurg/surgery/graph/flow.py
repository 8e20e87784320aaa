"""Questions about data flow that are answered from rows, and so in one way for every level."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.graph.values import Values


def _kinds(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Each set has ONNX's and ATen's names, spelled as `kind` gives them.
BRANCHES = _kinds("if cond")
CASTS = _kinds("cast castlike to type_as to_dim_order")
COMPARISONS = _kinds("equal less lessorequal greater greaterorequal eq ne lt le gt ge")
CLIPS = _kinds("clip min max clamp clamp_min clamp_max minimum maximum hardtanh threshold thresholdedrelu")
FILLS = _kinds("constantofshape eyelike eye ones ones_like new_ones full full_like new_full")
LOOKUPS = _kinds("gather gatherelements gathernd embedding index index_select slice narrow")
LAYERS = _kinds(
    "conv convtranspose matmul gemm linear addmm mm bmm convolution conv1d conv2d conv_transpose1d conv_transpose2d"
)
MOVES = _kinds(
    "identity reshape transpose squeeze unsqueeze flatten expand slice split concat tile "
    "alias clone contiguous view permute select cat repeat getitem output"
)
QUANTIZERS = _kinds("quantize_per_tensor quantize_per_channel quantize_per_token")
"""PT2E's, on torch programs alone."""
ROUNDINGS = _kinds("round ceil floor trunc argmax argmin topk")
_SHAPE_READERS = _kinds("shape size sym_size sym_numel")
_SIZED_BY_OPERAND = _kinds(
    "range constantofshape loop onehot arange item local_scalar_dense repeat_interleave bounded_size"
)
_SIZED_BY_LATER_OPERAND = _kinds("tile expand resize pad")


def kind(row: Row) -> str:
    """Name the row's operator in lower case, without its domain or ATen's marks for a variant."""
    return row.op.rpartition("::")[2].lower().removesuffix("_copy").strip("_")


def data_inputs(row: Row) -> Sequence[str]:
    """List the inputs whose elements the row reads, as opposed to their shape alone."""
    return () if kind(row) in _SHAPE_READERS else row.inputs


def descendants(rows: Iterable[Row], names: Iterable[str]) -> set[str]:
    """Find the values whose elements depend on the elements of `names`, which are included."""
    found = set(names)
    for row in rows:
        if not found.isdisjoint(data_inputs(row)):
            found.update(filter(None, row.outputs))
    return found


def ancestors(rows: Sequence[Row], names: Iterable[str]) -> set[str]:
    """Find the values whose elements those of `names` depend on, which are included."""
    found = set(names)
    for row in reversed(rows):
        if not found.isdisjoint(row.outputs):
            found.update(filter(None, data_inputs(row)))
    return found


@dataclass(frozen=True)
class Decisions:
    """The places where a model turns real numbers into whole ones, as it does for durations and indices."""

    results: Sequence[str] = ()
    grounds: Sequence[str] = ()
    """The real numbers behind the model's integer outputs. A loss is measured on these instead."""
    sizing: Sequence[str] = ()
    """The results that the size of some value depends on."""
    durations: Mapping[str, str] = field(default_factory=dict)
    """Those of them that follow from no other, each with the real numbers that it rounds."""


def find_decisions(
    rows: Sequence[Row], values: Values, inputs: Iterable[str], outputs: Iterable[str]
) -> Decisions:
    from_inputs = descendants(rows, inputs)
    behind_whole_outputs = {name for name in outputs if not values[name].is_float}
    behind_sizes: set[str] = set()
    results, grounds, sizing = [], [], []
    for row in reversed(rows):
        result = row.outputs[-1] if row.outputs else ""
        is_whole = bool(values[result].type) and not values[result].is_float
        takes_reals = bool(row.inputs) and values[row.inputs[0]].is_float and result in from_inputs
        gives_output = is_whole and result in behind_whole_outputs
        rounds = kind(row) in ROUNDINGS or (is_whole and kind(row) in CASTS)
        if takes_reals and (rounds or gives_output):
            results.append(result)
            if gives_output:
                grounds += [name for name in row.inputs if values[name].is_float and name in from_inputs]
            if result in behind_sizes:
                sizing.append(result)
        elif not behind_whole_outputs.isdisjoint(row.outputs):
            behind_whole_outputs.update(name for name in data_inputs(row) if not values[name].is_float)
        is_sized_by_data = None in (values[result].shape or [None])
        if is_sized_by_data and kind(row) in _SIZED_BY_LATER_OPERAND:
            behind_sizes.update(row.inputs[1:])
        if is_sized_by_data and kind(row) in _SIZED_BY_OPERAND:
            behind_sizes.update(row.inputs)
        elif not (takes_reals and kind(row) in ROUNDINGS) and not behind_sizes.isdisjoint(row.outputs):
            behind_sizes.update(data_inputs(row))
    producers = {name: row for row in rows for name in row.outputs}
    decided = descendants(rows, sizing)
    rounded = {name: producers[name].inputs[0] for name in reversed(sizing)}
    return Decisions(
        results[::-1],
        [name for name in dict.fromkeys(grounds) if name in producers],
        sizing[::-1],
        {name: real for name, real in rounded.items() if real not in decided},
    )
