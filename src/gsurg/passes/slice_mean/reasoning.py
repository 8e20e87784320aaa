"""Finds the mean among an encoder's outputs, and narrows the last layer to it, at any level."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from gsurg.host.formula import Array
from gsurg.surgery.errors import CheckError
from gsurg.surgery.run.context import PassContext

V = TypeVar("V")
"""A value of the graph."""

# ONNX's operators in lower case, and ATen's.
_COPIES = {"cast", "identity", "_to_copy", "alias", "clone", "contiguous", "detach", "to"}
_CARRIES_NOISE = _COPIES | {"expand", "mul"}
_KEEPS_MEAN = _COPIES | {
    "add",
    "div",
    "mul",
    "permute",
    "reshape",
    "squeeze",
    "sub",
    "transpose",
    "unsqueeze",
}
_CUTS = {"chunk", "narrow", "slice", "split", "split_with_sizes"}
_NOISE_DEPTH = 5  # room for a few casts and factors between the noise and the sum


@dataclass(frozen=True)
class LastLayer:
    """A linear layer or an ungrouped convolution, with constant parameters."""

    weight: Array
    bias: Array | None
    axis: int
    """The channel axis of its result."""
    weight_axis: int
    """The axis of `weight` that runs over those channels, counted from the end."""
    is_pointwise: bool
    """Whether it is a convolution that only mixes channels, such as a `quant_conv`."""


class Encoder(Protocol[V]):
    """What the pass needs of a level. Each question about a value is about the node that computes it."""

    def outputs(self) -> dict[str, V]: ...
    def values(self) -> list[V]: ...
    def op(self, value: V) -> str: ...
    def operands(self, value: V) -> list[V]: ...
    def shape(self, value: V) -> Sequence[object]: ...
    def describe(self, value: V) -> tuple[str, str]:
        """Return the value's name, and a description of its node for messages."""

    def is_constant(self, value: V) -> bool: ...
    def array(self, value: V) -> Array | None: ...
    def is_noise(self, value: V) -> bool: ...
    def has_one_reader(self, value: V) -> bool: ...
    def permutation(self, value: V) -> Sequence[int] | None: ...
    def layer(self, value: V) -> LastLayer | None: ...
    def start(self, value: V, axis: int) -> int | None:
        """Return the index at which a slice, or a piece of a split, starts. None unless its step is 1."""

    def needs(self, value: V, given: Collection[V]) -> set[V]:
        """Return the values that computing `value` takes, when the `given` ones are at hand."""

    def clone(self) -> Self: ...
    def tidy(self) -> None: ...
    def slice_first_output(self, axis: int, size: int) -> None: ...
    def keep_outputs(self, names: list[str]) -> None: ...
    def silence(self, noises: Iterable[str]) -> None: ...
    def bypass(self, total: V, term: V) -> None: ...
    def copy(self, value: V, *operands: V | Array | None, at: V) -> V:
        """Write the value's node again before `at`, with these as its first operands."""

    def replace(self, old: V, new: V) -> None: ...
    def finish(self) -> Any: ...


@dataclass(frozen=True)
class _Half(Generic[V]):
    """`value` is the first or the second half of `whole` along `axis`."""

    value: V
    whole: V
    axis: int
    span: range


def slice_mean(graph: Encoder[V], context: PassContext, channels: int | None) -> Any:
    """Run the pass, and return the new model."""
    if channels is not None:
        _end_in_a_slice(graph, channels)
    reference = graph.clone()
    graph.tidy()
    noises = _drop_sampling(graph)
    outputs = graph.outputs()
    means = {name: half for name, value in outputs.items() if (half := _half_behind(graph, value, channels))}
    # Without noise to tell them apart, the first half is the mean and the second the scale.
    if not (noises and len(means) == 1):
        means = {name: half for name, half in means.items() if not half.span.start}
    if not means:
        raise CheckError(
            "no output is one half of a layer's channels, sampled or not. "
            "If the model ends in both halves, give the mean's width, as in slice-mean:channels=64."
        )

    halves, wholes = {half.value: half for half in means.values()}, {half.whole for half in means.values()}
    kept = [name for name, value in outputs.items() if wholes.isdisjoint(graph.needs(value, halves))]
    for name in outputs:
        if name not in kept:
            context.note(f"dropped the output {name!r}, which needs the scale")
        if name in means:
            sampling = ", no longer sampled" if noises else ""
            context.note(f"{name!r} is the mean: {len(means[name].span)} channels{sampling}")
    graph.keep_outputs(kept)
    for half in halves.values():
        name, node = graph.describe(half.value)
        if write := _narrowed(graph, half.whole, half.axis, half):
            context.changed("slice-into-layer", [name])
            graph.replace(half.value, write())
        else:
            context.decline(node, "no convolution or linear layer with constant weights feeds it alone")

    reference.silence(noises)
    reference.keep_outputs(kept)
    context.bridge.reference = context.program.succeeded_by(reference.finish())
    graph.tidy()
    return graph.finish()


def _end_in_a_slice(graph: Encoder[V], channels: int) -> None:
    """Cut a first output that holds both halves to the first half. One that is that narrow already stays."""
    name, whole = next(iter(graph.outputs().items()))
    shape = graph.shape(whole)
    axes = [axis for axis in (1, len(shape) - 1) if 0 < axis < len(shape) and shape[axis] == 2 * channels]
    if axes:
        graph.slice_first_output(axes[0], channels)
    elif channels not in shape:
        raise CheckError(f"{name!r} has no axis of {2 * channels} channels, to keep {channels} of.")


def _drop_sampling(graph: Encoder[V]) -> set[str]:
    """Turn each `mean + scale * noise` into `mean`, and return the names of those noises."""
    noises = set()
    for total in graph.values():
        for mean, term in _addends(graph, total):
            if graph.op(term) == "mul" and (found := _noises_in(graph, term, _NOISE_DEPTH)):
                noises.add(graph.describe(found[0])[0])
                graph.bypass(total, mean)
                break
    return noises


def _addends(graph: Encoder[V], value: V) -> list[list[V]]:
    """Return the two operands of a sum in both orders, or nothing if the value is no such sum."""
    operands = graph.operands(value) if graph.op(value) == "add" else []
    return [operands, operands[::-1]] if len(operands) == 2 else []


def _noises_in(graph: Encoder[V], value: V, depth: int) -> list[V]:
    if graph.is_noise(value):
        return [value]
    factors = graph.operands(value) if depth and graph.op(value) in _CARRIES_NOISE else []
    return [noise for factor in factors for noise in _noises_in(graph, factor, depth - 1)]


def _half_behind(graph: Encoder[V], value: V, channels: int | None) -> _Half[V] | None:
    """Find the half of a tensor that an output is, looking past any constant scaling of the latents."""
    while graph.op(value) in _KEEPS_MEAN:
        computed = [each for each in graph.operands(value) if not graph.is_constant(each)]
        if len(computed) != 1:
            return None
        value = computed[0]
    if graph.op(value) not in _CUTS:
        return None
    whole = graph.operands(value)[0]
    sizes = enumerate(zip(graph.shape(whole), graph.shape(value), strict=False))
    match [(axis, full, size) for axis, (full, size) in sizes if full != size]:
        case [(axis, int(full), int(size))] if full == 2 * size and channels in (None, size):
            if (start := graph.start(value, axis)) is not None and (start := start % full) in (0, size):
                return _Half(value, whole, axis, range(start, start + size))
    return None


def _narrowed(graph: Encoder[V], value: V, axis: int, half: _Half[V]) -> Callable[[], V] | None:
    """Return a function that writes the layer behind `value` with only the half's channels, or None."""

    def part(array: Array | None, along: int) -> Array | None:
        if array is None or array.ndim < -along or array.shape[along] == 1:  # it broadcasts
            return array
        return array.take(half.span, along)

    if not graph.has_one_reader(value):
        return None
    operands = graph.operands(value)
    if order := graph.permutation(value):
        inner = _narrowed(graph, operands[0], order[axis], half)
        return inner and (lambda: graph.copy(value, inner(), at=half.value))
    for x, bias in _addends(graph, value):
        if (shift := graph.array(bias)) is not None and (product := _narrowed(graph, x, axis, half)):
            shift = part(shift, axis - len(graph.shape(value)))
            return lambda: graph.copy(
                value, *(product() if v is x else shift for v in operands), at=half.value
            )

    if (layer := graph.layer(value)) is None or layer.axis != axis:
        return None
    source, weight, biases = operands[0], layer.weight, layer.bias
    # A pointwise convolution reads every channel of the convolution before it, so the two become one.
    can_merge = layer.is_pointwise and graph.op(source) == graph.op(value) and graph.has_one_reader(source)
    if can_merge and (earlier := graph.layer(source)):
        value, source, (weight, biases) = source, graph.operands(source)[0], _merged(earlier, layer)
    return lambda: graph.copy(value, source, part(weight, layer.weight_axis), part(biases, -1), at=half.value)


def _merged(first: LastLayer, pointwise: LastLayer) -> tuple[Array, Array]:
    """Return the weight and bias of one convolution that equals `first` followed by `pointwise`."""
    matrix = pointwise.weight.reshape(pointwise.weight.shape[:2]).astype(np.float64)
    bias = np.zeros(len(matrix)) if first.bias is None else matrix @ first.bias
    bias += 0 if pointwise.bias is None else pointwise.bias
    return np.tensordot(matrix, first.weight, 1).astype(first.weight.dtype), bias.astype(first.weight.dtype)
