"""Output shapes of the common operators. onnx's own inference covers the rest, with less precision."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import slices
from gsurg.surgery.graph.onnx.analysis.facts import Knowledge, Shape
from gsurg.surgery.graph.onnx.analysis.sizes import (
    Size,
    at_least,
    broadcast,
    divide_exactly,
    floor_divide,
    product,
    unknown,
    vanishes_with,
)
from gsurg.surgery.graph.onnx.graphs import attribute, operand

Dims = Sequence[Size | None]
"""None stands for a size that is not known."""
Inferred = tuple[ir.DataType | None, Dims | None]
Infer = Callable[[ir.Node, Knowledge, Shape], Dims | None]
"""Maps the shape of a node's first input to that of its first output."""
Rule = TypeVar("Rule", bound=Infer)

UNARY = frozenset(
    {"Abs", "Acos", "Asin", "Atan", "Cast", "Ceil", "Celu", "Cos", "Cosh", "Elu", "Erf", "Exp", "Floor"}
    | {"Gelu", "HardSigmoid", "HardSwish", "IsInf", "IsNaN", "LeakyRelu", "Log", "Mish", "Neg", "Not"}
    | {"Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign"}
    | {"Sqrt", "Tan", "Tanh"}
)
BROADCASTING = frozenset(
    {"Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean", "Min"}
    | {"Mod", "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor"}
)
_KEEPS_SHAPE = UNARY | (
    {"BatchNormalization", "CastLike", "Clip", "CumSum", "Dropout", "GroupNormalization", "Identity", "PRelu"}
    | {"InstanceNormalization", "LayerNormalization", "LogSoftmax", "ScatterElements", "ScatterND", "Softmax"}
)
_REDUCED = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
REDUCTIONS = tuple(f"Reduce{name}" for name in _REDUCED)

SHAPES: dict[str, Infer] = dict.fromkeys(_KEEPS_SHAPE, lambda node, known, shape: shape)


def _infers(*op_types: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        SHAPES.update(dict.fromkeys(op_types, function))
        return function

    return register


def broadcast_shapes(shapes: Iterable[Shape | None], known: Knowledge) -> Shape | None:
    result: Shape = ()
    for shape in shapes:
        if shape is None:
            return None
        if shape != result:
            padded = [(1,) * (len(result) - len(shape)) + shape, (1,) * (len(shape) - len(result)) + result]
            pairs = list(zip(*padded, strict=True))
            known.matched_sizes |= {pair: None for pair in pairs if pair[0] != pair[1] and 1 not in pair}
            result = tuple(broadcast(*pair) for pair in pairs)
    return result


def axes_of(listed: Iterable[int], rank: int) -> list[int]:
    """Count axes from the front, raising IndexError for one that is out of range."""
    return [range(rank)[axis] for axis in listed]


def permutation(node: ir.Node, rank: int) -> list[int]:
    return axes_of(attribute(node, "perm") or range(rank - 1, -1, -1), rank)


def reduced_axes(node: ir.Node, known: Knowledge, rank: int) -> list[int] | None:
    axes = known.integers(node, "axes", 1, [])
    if axes == [] and not attribute(node, "noop_with_empty_axes"):
        return list(range(rank))
    return None if axes is None else sorted(axes_of(axes, rank))


def pad_amounts(node: ir.Node, known: Knowledge, rank: int) -> list[tuple[Size, Size]] | None:
    """Return what a Pad adds before and after, for every axis."""
    pads, axes = known.argument(node, "pads", 1), known.integers(node, "axes", 3, range(rank))
    if pads is None or axes is None or len(pads) != 2 * len(axes):
        return None
    amounts = dict(zip(axes_of(axes, rank), zip(pads, pads[len(axes) :], strict=False), strict=True))
    return [amounts.get(axis, (0, 0)) for axis in range(rank)]


def split_sizes(node: ir.Node, known: Knowledge, size: Size) -> Dims:
    parts = len(node.outputs)
    if listed := known.argument(node, "split", 1, []):
        return list(listed)
    if listed is None:
        return [None] * parts
    each = floor_divide(size + parts - 1, parts)
    return [each] * (parts - 1) + [size - each * (parts - 1)]


@_infers(*BROADCASTING)
def _broadcast(node: ir.Node, known: Knowledge, _: Shape) -> Dims | None:
    return broadcast_shapes(map(known.shape, node.inputs), known)


@_infers("MatMul", "MatMulInteger")
def _matmul(node: ir.Node, known: Knowledge, left: Shape) -> Dims | None:
    right = known.shape(node.inputs[1])
    batch = right and broadcast_shapes((left[:-2], right[:-2]), known)
    if not right or batch is None:
        return None
    known.matched_sizes[left[-1], right[-2:][0]] = None
    return (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))


@_infers("Gemm")
def _gemm(node: ir.Node, known: Knowledge, left: Shape) -> Dims | None:
    right = known.shape(node.inputs[1])
    if right is None or len(left) != 2 or len(right) != 2:
        return None
    return left[bool(attribute(node, "transA"))], right[not attribute(node, "transB")]


@_infers("Conv", "ConvTranspose")
def _convolution(node: ir.Node, known: Knowledge, shape: Shape) -> Dims:
    weight, spatial = known.shape(node.inputs[1]), len(shape) - 2
    if weight is None:
        return shape[0], *[None] * (spatial + 1)
    transposed = node.op_type == "ConvTranspose"
    dims: list[Size | None] = [shape[0], weight[1] * attribute(node, "group", 1) if transposed else weight[0]]
    auto_pad = attribute(node, "auto_pad", "NOTSET")
    pads = (attribute(node, "pads") if auto_pad == "NOTSET" else None) or [0] * 2 * spatial
    strides, dilations = (attribute(node, name) or [1] * spatial for name in ("strides", "dilations"))
    extra = attribute(node, "output_padding") or [0] * spatial
    for axis, size in enumerate(shape[2:]):
        overhang = (weight[2 + axis] - 1) * dilations[axis] + 1 - pads[axis] - pads[spatial + axis]
        if transposed:
            # Runtimes and the spec disagree on the size in these cases.
            is_disputed = "SAME" in auto_pad or attribute(node, "output_shape")
            dims.append(None if is_disputed else (size - 1) * strides[axis] + overhang + extra[axis])
        elif "SAME" in auto_pad:
            dims.append(floor_divide(size - 1, strides[axis]) + 1)
        else:
            known.note_not_negative(node, [size - overhang])  # the kernel has to fit once
            dims.append(floor_divide(size - overhang, strides[axis]) + 1)
    return dims


@_infers("Reshape")
def reshaped(node: ir.Node, known: Knowledge, shape: Shape | None) -> Dims | None:
    """Infer a Reshape's output. A symbolic entry may turn out to be 0 or -1, and then means that."""
    entries = known.sizes(node.inputs[1])
    if entries is None:
        return None
    copies = not attribute(node, "allowzero")
    dims: list[Size | None] = []
    for axis, entry in enumerate(entries):
        copied = shape[axis] if shape is not None and axis < len(shape) else None
        if entry == 0 and copies:
            dims.append(copied)
        elif not known.not_negative(entry):
            is_open = entry == -1 or shape is None
            dims.append(None if is_open else unknown("reshape", shape, tuple(entries), axis, copies))
        elif not copies or at_least(entry, 1):
            dims.append(entry)
        elif shape is None:
            dims.append(None)
        elif copied is None or vanishes_with(copied, entry) or _is_the_only_zero(entries, axis, shape):
            dims.append(entry)
        else:
            dims.append(unknown("or if zero", entry, copied))
    if shape is not None and -1 in entries and dims.count(None) == 1:
        total, rest = product(shape), product(dim for dim in dims if dim is not None)
        quotient = divide_exactly(total, rest)
        dims[entries.index(-1)] = unknown("quotient", total, rest) if quotient is None else quotient
    return dims


def _is_the_only_zero(entries: Sequence[Size], axis: int, shape: Shape) -> bool:
    """Tell whether a 0 at `axis` implies an empty input, so that the size that it copies is 0 too."""
    others = [entry for index, entry in enumerate(entries) if index != axis]
    return all(at_least(entry, 1) for entry in others) and product(entries) == product(shape)


@_infers("Flatten")
def _flatten(node: ir.Node, _: Knowledge, shape: Shape) -> Dims:
    axis = attribute(node, "axis", 1)
    return product(shape[:axis]), product(shape[axis:])


@_infers("Squeeze")
def _squeeze(node: ir.Node, known: Knowledge, shape: Shape) -> Dims | None:
    if "axes" not in node.attributes and operand(node, 1) is None:
        is_certain = all(isinstance(size, int) or at_least(size, 2) for size in shape)
        return [size for size in shape if size != 1] if is_certain else None
    axes = known.integers(node, "axes", 1)
    return [size for i, size in enumerate(shape) if i not in axes_of(axes, len(shape))] if axes else None


@_infers("Unsqueeze")
def _unsqueeze(node: ir.Node, known: Knowledge, shape: Shape) -> Dims | None:
    axes = known.integers(node, "axes", 1)
    if axes is None:
        return None
    dims = list(shape)
    for axis in sorted(axes_of(axes, len(shape) + len(axes))):
        dims.insert(axis, 1)
    return dims


@_infers("Transpose")
def _transpose(node: ir.Node, _: Knowledge, shape: Shape) -> Dims:
    return [shape[axis] for axis in permutation(node, len(shape))]


@_infers("Concat")
def _concat(node: ir.Node, known: Knowledge, first: Shape) -> Dims:
    [joined] = axes_of([attribute(node, "axis")], len(first))
    shapes = [shape for value in node.inputs if (shape := known.shape(value)) is not None]
    dims: list[Size | None] = []
    for axis, sizes in enumerate(zip(*shapes, strict=True)):
        if axis == joined:
            dims.append(sum(sizes) if len(shapes) == len(node.inputs) else None)
        else:
            known.matched_sizes.update(dict.fromkeys((sizes[0], size) for size in sizes if size != sizes[0]))
            dims.append(next((size for size in sizes if isinstance(size, int)), sizes[0]))
    return dims


@_infers("Slice")
def _slice(node: ir.Node, known: Knowledge, shape: Shape) -> Dims:
    if (cuts := slices.cuts(node, known)) is not None:
        return [slices.length(size, cuts[i], known) if i in cuts else size for i, size in enumerate(shape)]
    axes = known.integers(node, "axes", 3) or range(len(shape))
    return [None if axis in axes_of(axes, len(shape)) else size for axis, size in enumerate(shape)]


@_infers("Gather")
def _gather(node: ir.Node, known: Knowledge, shape: Shape) -> Dims | None:
    [axis], indices = axes_of([attribute(node, "axis", 0)], len(shape)), known.shape(node.inputs[1])
    return None if indices is None else (*shape[:axis], *indices, *shape[axis + 1 :])


@_infers("Expand")
def _expand(node: ir.Node, known: Knowledge, shape: Shape) -> Dims | None:
    sizes = known.sizes(node.inputs[1])
    return None if sizes is None else broadcast_shapes((shape, tuple(sizes)), known)


@_infers("ConstantOfShape")
def _constant_of_shape(node: ir.Node, known: Knowledge, _: Shape) -> Dims | None:
    return known.sizes(node.inputs[0])


@_infers("Range")
def _range(node: ir.Node, known: Knowledge, _: Shape) -> Dims:
    match [known.sizes(value) for value in node.inputs]:
        case [[int(start)], [int(end)], [int(step)]] if step:
            return [len(range(start, end, step))]
        case [[start], [end], [int(step)]] if step > 0:
            count = floor_divide(end - start + step - 1, step)
            return [count if known.not_negative(count) else unknown("or zero", count)]
    return [None]


@_infers("Pad")
def _pad(node: ir.Node, known: Knowledge, shape: Shape) -> Dims:
    amounts = pad_amounts(node, known, len(shape))
    if amounts is None:
        return [None] * len(shape)
    return [size + before + after for size, (before, after) in zip(shape, amounts, strict=True)]


@_infers("Tile")
def _tile(node: ir.Node, known: Knowledge, shape: Shape) -> Dims:
    repeats = known.sizes(node.inputs[1])
    return [None] * len(shape) if repeats is None else [a * b for a, b in zip(shape, repeats, strict=True)]


@_infers("Shape")
def _shape(node: ir.Node, _: Knowledge, shape: Shape) -> Dims:
    return [len(shape[attribute(node, "start") : attribute(node, "end")])]


@_infers(*REDUCTIONS)
def _reduce(node: ir.Node, known: Knowledge, shape: Shape) -> Dims | None:
    axes, keeps = reduced_axes(node, known, len(shape)), attribute(node, "keepdims", 1)
    if axes is None:
        return [None] * len(shape) if keeps else None
    return [1 if axis in axes else size for axis, size in enumerate(shape) if keeps or axis not in axes]


@_infers("Resize")
def _resize(node: ir.Node, known: Knowledge, shape: Shape) -> Dims:
    unsure = [None] * len(shape)
    if attribute(node, "axes") or attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return unsure
    if sizes := known.sizes(operand(node, 3)):
        return sizes if attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch" else unsure
    scales = known.small(operand(node, 2 if known.opset > 10 else 1))
    if scales is None or len(scales) != len(shape):
        return unsure
    return [size * int(scale) if scale % 1 == 0 else None for size, scale in zip(shape, scales, strict=True)]


@_infers("STFT")
def _stft(node: ir.Node, known: Knowledge, shape: Shape) -> Dims:
    match known.sizes(node.inputs[1]), known.sizes(operand(node, 3)) or known.shape(operand(node, 2)):
        case [int(hop)], [int(n_fft)] if hop > 0:
            frames = floor_divide(shape[1] - n_fft, hop) + 1
            return shape[0], frames, n_fft // 2 + 1 if attribute(node, "onesided", 1) else n_fft, 2
    return shape[0], None, None, 2
