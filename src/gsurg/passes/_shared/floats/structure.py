"""Finds the operators that must stay float32 because of their role, whatever the samples show."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from gsurg.passes._shared.floats.flow import HALF_MAX, HALF_TINY, MOVERS, Op, Value, flood, values_of
from gsurg.passes._shared.lossy.filters import MatrixKind, classify_weight
from gsurg.surgery.graph.flow import ancestors
from gsurg.surgery.programs.program import Program

FRONT_END = "it is part of a spectral front end, whose quiet bins half precision loses"
ANGLE = "it computes a phase, a position or a rotary angle"
_MASK, _ROUNDING = "it applies a mask", "it feeds a rounding or an index"
GUARDS = (FRONT_END, ANGLE, _MASK, _ROUNDING)
"""The reasons that also keep an operator's operands in float32 where they are inputs or outputs."""

_MAGNITUDES = frozenset({"ReduceSumSquare", "ReduceL2"})
_NORMS = frozenset(
    {"LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization", "LRN"}
    | {"LpNormalization", "MeanVarianceNormalization", "LpPool", "GlobalLpPool", *_MAGNITUDES}
)
_SUMS = frozenset({"ReduceMean", "ReduceSum", "AveragePool", "GlobalAveragePool"})
_ACCUMULATORS = frozenset({"CumSum", "CumProd", "ReduceSum", "ReduceProd", "ReduceL1", "ReduceLogSumExp"})
_COUNTS = frozenset({"FromInteger", "Range"})
_DECISIONS = frozenset({"ToInteger", "Round", "Ceil", "Floor", "Mod", "ArgMax", "ArgMin", "TopK"})
_FOURIER_OPS = frozenset({"STFT", "DFT"})
_SPECTRUM_ENDS = frozenset({"Log", "Atan"})
_WAVES = frozenset({"Sin", "Cos"})
_COMPRESSORS = _WAVES | {"Sqrt", "Log", "Tanh", "Sigmoid"}
"""These bring a count, however large, back to an ordinary size."""
_LARGEST_EPSILON = 2 * HALF_TINY
"""Large enough to include 1e-4, the largest epsilon in common use."""
_SMALLEST_MASK = HALF_MAX / 8
"""Small enough to include the -10,000 that BERT adds to masked scores."""


def reasons(ops: Sequence[Op]) -> dict[Op, str]:
    """Give a reason for each such operator. Where several rules apply, the first one counts."""
    constants = (op for op in ops if op.is_static and op.kind not in MOVERS and _is_plain(op))
    rules: list[tuple[str, Iterable[Op]]] = [
        (FRONT_END, _front_ends(ops)),
        (ANGLE, _angles(ops)),
        (_MASK, _masks(ops)),
        ("it is part of a variance or a norm", _variances(ops)),
        ("it depends on an epsilon", _with_results([op for op in ops if _adds_epsilon(op)])),
        (_ROUNDING, _feeding(_of(ops, _DECISIONS))),
        (
            "it computes with counts, which grow with the input",
            _with_results(_of(ops, _COUNTS), _COMPRESSORS),
        ),
        ("it accumulates", _of(ops, _ACCUMULATORS)),
        ("it computes a constant", constants),
    ]
    found: dict[Op, str] = {}
    for reason, chosen in rules:
        for op in chosen:
            found.setdefault(op, reason)
    return found


def feeding_amplifiers(ops: Sequence[Op]) -> set[Op]:
    """Find all that comes before a rounding or a running sum, where a small error can grow large."""
    return flood(_of(ops, _DECISIONS | {"CumSum"}), Op.before, lambda op: True)


def feeding_durations_or_phases(ops: Sequence[Op], program: Program) -> set[Op]:
    """Find all that comes before a rounded duration, through comparisons too, or before the running sum of a phase."""
    before = ancestors(program.rows(), program.decisions.durations.values())
    rounded = [op for op in ops if any(value.name in before for value in op.outputs)]
    return flood([*rounded, *_of(_angles(ops), {"CumSum"})], Op.before, lambda op: True)


def whole_numbers(ops: Sequence[Op]) -> set[Op]:
    """Find each rounding, what is computed from its result alone, and the readers of all that."""
    return _with_results(_of(ops, {"Round", "Ceil", "Floor"}))


def _of(ops: Iterable[Op], kinds: Iterable[str]) -> list[Op]:
    return [op for op in ops if op.kind in kinds and not op.is_static]


def _is_plain(op: Op) -> bool:
    return not op.is_product


def _feeding(ends: Iterable[Op], passes: Callable[[Op], bool] = _is_plain) -> set[Op]:
    """Find `ends` and what computes them, back to the nearest operators that `passes` rejects."""
    return flood(ends, Op.before, lambda op: passes(op) and not op.is_static)


def _between(starts: Iterable[Op], ends: Iterable[Op], passes: Callable[[Op], bool]) -> set[Op]:
    return flood(starts, Op.after, _feeding(ends, passes).__contains__)


def _with_results(starts: Iterable[Op], last: Iterable[str] = ()) -> set[Op]:
    """Find `starts`, what is computed from them alone up to the `last` kinds, and the readers of all that."""
    found, inside = set(starts), set[Op]()
    pending = list(found)
    while pending:
        op = pending.pop()
        if op in inside or op.kind in last:
            continue
        inside.add(op)
        for reader in filter(_is_plain, op.after()):
            found.add(reader)
            if all(value.is_static or value.producer in inside for value in reader.inputs):
                pending.append(reader)
    return found


def _readers_of_inputs(ops: Sequence[Op]) -> list[Op]:
    return [op for value in values_of(ops) if value.is_input for op in value.readers]


def _variances(ops: Sequence[Op]) -> Iterator[Op]:
    yield from _of(ops, _NORMS)
    for square in filter(_is_square, ops):
        # A mask or a weight may come between the square and its sum.
        near = flood(square.after(), Op.after, lambda op: op.kind in MOVERS or op.kind == "Mul")
        sums = _of([reader for op in (square, *near) for reader in op.after()], _SUMS | {"Sqrt"})
        if sums:
            centring = _of(square.before(), {"Sub"})
            yield from (square, *near, *centring, *_with_results(sums))
            yield from _of([op for sub in centring for op in sub.before()], _SUMS)
    for root in _of(ops, {"Sqrt"}):
        for total in _of(root.before(), {"Add"}):
            if squares := list(filter(_is_square, total.before())):
                yield from (*squares, total, root)


def _is_square(op: Op) -> bool:
    if op.kind == "Mul":
        return len(op.inputs) == 2 and op.inputs[0] is op.inputs[1] and not op.is_static
    exponents = [value.load() for value in op.constants() if value.load and value.size == 1]
    return op.kind == "Pow" and not op.is_static and all(exponent == 2 for exponent in exponents)


def _adds_epsilon(op: Op) -> bool:
    if op.kind not in ("Add", "Sub", "Max", "Clip") or op.is_static:
        return False
    sizes = (value.magnitudes for value in op.constants() if value.size == 1)
    return any(size is not None and size.smallest < _LARGEST_EPSILON for size in sizes)


def _masks(ops: Sequence[Op]) -> set[Op]:
    """Find the way to each softmax from a mask: an input, or a constant that stands for minus infinity."""

    def is_huge(value: Value) -> bool:
        size = value.magnitudes
        return size is not None and (size.infinite or size.largest > _SMALLEST_MASK)

    ends = _of(ops, {"Softmax", "LogSoftmax"})
    before = _feeding(ends)
    starts = [op for op in before if any(map(is_huge, op.constants()))]
    return _between([*starts, *_readers_of_inputs(ops)], ends, _is_plain)


def _angles(ops: Sequence[Op]) -> set[Op]:
    """Find the way from a position or a running sum to its sine. Unlike a Snake's, it has no learned layer."""

    def is_unlearned(op: Op) -> bool:
        is_outer = op.kind == "MatMul" and all(
            value.size == max(value.shape, default=1) for value in op.constants()
        )
        return _is_plain(op) or (is_outer and bool(op.constants()))

    starts = [*_of(ops, _COUNTS | {"CumSum"}), *_readers_of_inputs(ops)]
    angles = _between(starts, _of(ops, _WAVES), is_unlearned)
    return angles | _feeding(_of(angles, {"CumSum"}))


def _front_ends(ops: Sequence[Op]) -> set[Op]:
    """Find each spectral front end, from the waveform to the logarithm, the phase or the first learned layer."""

    @cache
    def matrices(product: Op) -> set[MatrixKind]:
        # A basis may be multiplied by its window, or joined from sines and cosines, inside the graph.
        makers = flood(product.before(), Op.before, lambda op: op.is_static)
        return {classify_weight(value.load()) for value in values_of([product, *makers]) if value.load}

    def is_fixed(op: Op) -> bool:
        return _is_plain(op) or not matrices(op).isdisjoint({"Fourier basis", "filter bank"})

    # Any transform or filter bank before a logarithm or a phase. A model may start from a spectrum.
    ends = _of(ops, _SPECTRUM_ENDS)
    before_ends = _feeding(ends, is_fixed)
    transforms = {op for op in before_ends if op.kind in _FOURIER_OPS or op.is_product}
    found = flood(transforms, Op.after, before_ends.__contains__)

    # Whatever follows it, a Fourier transform analyses a signal if it reads an input or its result is squared.
    first_layers = _past(_readers_of_inputs(ops), Op.after, _is_plain)
    squares = [*filter(_is_square, ops), *_of(ops, _MAGNITUDES)]
    squared = _past(
        (source for op in squares for source in op.before()), Op.before, lambda op: op.kind in MOVERS
    )
    analysers = {
        op
        for op in first_layers | squared
        if op.kind in _FOURIER_OPS
        or (op.kind in ("Conv", "MatMul", "Gemm") and "Fourier basis" in matrices(op))
    }
    feeding_ends = _past(ends, Op.before, _is_plain)
    found |= analysers
    spectra = {value for op in analysers for value in op.outputs}
    for op in ops:
        reads = [value in spectra for value in op.inputs if not value.is_static]
        # A learned filter bank belongs to the front end too, if a logarithm follows it.
        if reads and all(reads) and (op in feeding_ends or is_fixed(op)):
            found.add(op)
            if op.kind not in _SPECTRUM_ENDS:
                spectra.update(op.outputs)
    found |= _feeding(transforms | analysers, lambda op: _is_plain(op) or op in analysers)
    return flood(found, Op.before, lambda op: op in found or op.is_static)


def _past(start: Iterable[Op], step: Callable[[Op], list[Op]], passes: Callable[[Op], bool]) -> set[Op]:
    """Like `flood`, but also return the operators at which it stops."""
    first = set(start)
    return first.union(*(step(op) for op in flood(first, step, passes)))
