"""`slice-mean` on ONNX."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from gsurg.passes._shared.cleanup import casts, control, no_ops, slices
from gsurg.passes.slice_mean import NOTHING_FOUND, compose
from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.facts import Array
from gsurg.surgery.graph.onnx.analysis.shapes import permutation
from gsurg.surgery.graph.onnx.analysis.slices import cuts
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import prune
from gsurg.surgery.graph.onnx.graphs import ancestors, attribute, clone, name_of, op, operand, reads
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet, rewrite
from gsurg.surgery.run.context import PassContext

# They leave every export's split as one Split node with constant weights before it.
_TIDYING = RuleSet(no_ops.RULES, casts.RULES, control.RULES, slices.RULES)
_NOISE = ("RandomNormal", "RandomNormalLike")
_CARRIES_NOISE = ("Cast", "Expand", "Identity", "Mul")
_KEEPS_MEAN = ("Add", "Cast", "Div", "Identity", "Mul", "Reshape", "Squeeze", "Sub", "Transpose", "Unsqueeze")


@dataclass(frozen=True)
class Half:
    """The first or second half of `whole` along `axis`."""

    value: ir.Value
    whole: ir.Value
    axis: int
    span: range


def run(model: ir.Model, context: PassContext, *, channels: int | None) -> None:
    reference = clone(model)
    if channels is not None:
        for each in (model, reference):
            _end_in_a_slice(each, channels)
    rewrite(model, _TIDYING, context, max_growth_mb=0, merge=False)
    noises = _drop_sampling(model.graph)
    known = Analysis.of(model)
    means = {
        output: half for output in model.graph.outputs if (half := _mean_behind(output, known, channels))
    }
    # Without noise to tell them apart, the first half is the mean and the second the scale.
    means = {
        output: half for output, half in means.items() if not half.span.start or (noises and len(means) == 1)
    }
    if not means:
        raise CheckError(NOTHING_FOUND)

    halves = {half.value: half for half in means.values()}
    for output in [each for each in model.graph.outputs if _reads_the_rest(each, halves)]:
        context.note(f"dropped the output {output.name!r}, which needs the scale")
        model.graph.outputs.remove(output)
    prune(model.graph)
    rules = RuleSet()
    rules.at("Identity")(no_ops.identity)
    rules.at("Slice", "Split")(_slice_into_layer({name_of(value): half for value, half in halves.items()}))
    rewrite(model, rules, context, max_growth_mb=0, merge=False)

    for output, half in means.items():
        context.note(
            f"{output.name!r} is the mean: {len(half.span)} channels" + ", no longer sampled" * bool(noises)
        )
    _silence(reference, noises, [name_of(value) for value in model.graph.outputs])
    context.bridge.reference = context.program.succeeded_by(reference)


def _end_in_a_slice(model: ir.Model, channels: int) -> None:
    known, graph = Analysis.of(model), model.graph
    whole = graph.outputs[0]
    shape = known.shape(whole) or ()
    axes = [axis for axis in (1, len(shape) - 1) if 0 < axis < len(shape) and shape[axis] == 2 * channels]
    if not axes:
        if channels in shape:
            return  # it is sliced already
        raise CheckError(f"{whole.name!r} has no axis of {2 * channels} channels, to keep {channels} of.")
    builder = Builder(graph)
    name, whole.name = whole.name, builder.names.fresh(f"{whole.name}_both")
    mean = graph.outputs[0] = builder.at_end("mean").slice(whole, axes[0], 0, channels)
    dims = [
        channels if axis == axes[0] else dim for axis, dim in enumerate(whole.shape or [None] * len(shape))
    ]
    mean.name, mean.type, mean.shape = name, whole.type, ir.Shape(dims)


def _drop_sampling(graph: ir.Graph) -> list[str]:
    """`mean + scale * noise` becomes `mean`. Returns the names of those noises."""
    noises = []
    for node in [node for node in graph if op(node) == "Add"]:
        for mean, term in (node.inputs, node.inputs[::-1]):
            if term is not None and op(term.producer()) == "Mul" and (noise := _noise_in(term)):
                noises.append(name_of(noise))
                node.op_type = "Identity"
                node.replace_input_with(0, mean)
                node.resize_inputs(1)
                break
    return noises


def _noise_in(value: ir.Value | None, depth: int = 5) -> ir.Value | None:
    node = None if value is None else value.producer()
    if node is None or not depth:
        return None
    if op(node) in _NOISE:
        return None if attribute(node, "mean") else value
    factors = node.inputs if op(node) == "Mul" else node.inputs[:1] if op(node) in _CARRIES_NOISE else ()
    return next(filter(None, (_noise_in(factor, depth - 1) for factor in factors)), None)


def _mean_behind(value: ir.Value, known: Analysis, channels: int | None) -> Half | None:
    """Past any constant scaling of the latents."""
    while (node := value.producer()) is not None and op(node) in _KEEPS_MEAN:
        computed = [
            each
            for each in reads(node)[: 2 if len(node.inputs) == 2 and op(node) != "Reshape" else 1]
            if known[each].tensor is None
        ]
        if len(computed) != 1:
            return None
        value = computed[0]
    whole = node.inputs[0] if node is not None and op(node) in ("Slice", "Split") else None
    shape, part = known.shape(whole), known.shape(value)
    if node is None or whole is None or shape is None or part is None:
        return None
    axes = [axis for axis, (full, own) in enumerate(zip(shape, part, strict=True)) if full != own]
    size = part[axes[0]] if len(axes) == 1 else None
    if (
        not isinstance(size, int)
        or shape[axes[0]] != 2 * size
        or channels not in (None, size)
        or len(node.outputs) > 2
    ):
        return None
    if op(node) == "Split":
        start = size * (value.index() or 0)
    else:
        cut = (cuts(node, known) or {}).get(axes[0])
        start = cut.start % (2 * size) if cut and cut.step == 1 and isinstance(cut.start, int) else -1
    return Half(value, whole, axes[0], range(start, start + size)) if start in (0, size) else None


def _reads_the_rest(output: ir.Value, halves: dict[ir.Value, Half]) -> bool:
    wholes = {half.whole for half in halves.values()}
    needed = (value for node in ancestors([output], halves) if op(node) != "Shape" for value in reads(node))
    return output in wholes or not wholes.isdisjoint(needed)


def _slice_into_layer(halves: dict[str, Half]) -> Callable[[ir.Node, Editor], Replacement]:
    def slice_into_layer(node: ir.Node, g: Editor) -> Replacement:
        for index, value in enumerate(node.outputs):
            if half := halves.get(name_of(value)):
                write = _narrowed(node.inputs[0], half.axis, half.span, g)
                if write is None:
                    raise Decline("no convolution or linear layer with constant weights feeds it alone")
                return [None] * index + [write()]
        return None

    return slice_into_layer


def _narrowed(value: ir.Value | None, axis: int, span: range, g: Editor) -> Callable[[], ir.Value] | None:
    """A function that writes the layer with only these channels, if that can be done."""
    node, rank = (
        g.private_producer(value, "Add", "Conv", "Gemm", "MatMul", "Transpose"),
        len(g.shape(value) or ()),
    )
    if node is None:
        return None

    def part(array: Array | None, along: int) -> ir.Value | None:
        if array is None:
            return None
        return g.constant(
            array.take(span, along) if array.ndim >= -along and array.shape[along] > 1 else array
        )

    if node.op_type == "Transpose":
        inner, transpose = _narrowed(node.inputs[0], permutation(node, rank)[axis], span, g), node
        return inner and (lambda: g.copy(transpose, inner()))
    if node.op_type == "Add":
        for x, bias in g.either_order(node):
            if (shift := g.known[bias].array) is not None and (layer := _narrowed(x, axis, span, g)):
                return lambda: g.op("Add", layer(), part(shift, axis - rank))
        return None

    parameters = _parameters(node, g)
    if parameters is None or axis != (1 if node.op_type == "Conv" else rank - 1):
        return None
    weight, bias_values = parameters
    if node.op_type == "Conv" and (earlier := _conv_before_mix(node, weight, g)):
        node, (weight, bias_values) = earlier[0], compose(weight, bias_values, *earlier[1:])
    rows = -weight.ndim if node.op_type == "Conv" or attribute(node, "transB") else -1
    return lambda: g.copy(node, node.inputs[0], part(weight, rows), *filter(None, [part(bias_values, -1)]))


def _parameters(node: ir.Node, g: Editor) -> tuple[Array, Array | None] | None:
    weight, bias = (g.known[operand(node, index)].array for index in (1, 2))
    is_constant = weight is not None and weight.ndim >= 2 and (bias is not None or operand(node, 2) is None)
    return (weight, bias) if weight is not None and is_constant and attribute(node, "group", 1) == 1 else None


def _conv_before_mix(mix: ir.Node, weight: Array, g: Editor) -> tuple[ir.Node, Array, Array | None] | None:
    """A `quant_conv` reads all channels of the convolution before it, so the two become one."""
    only_mixes = set(weight.shape[2:]) == set(attribute(mix, "strides") or [1]) == {1} and not any(
        attribute(mix, "pads", ())
    )
    conv = g.private_producer(mix.inputs[0], "Conv") if only_mixes else None
    parameters = conv and _parameters(conv, g)
    return (conv, *parameters) if conv and parameters else None


def _silence(reference: ir.Model, noises: list[str], outputs: list[str]) -> None:
    graph = reference.graph
    for node in graph:
        if op(node) in _NOISE and node.outputs[0].name in noises:
            node.attributes["scale"] = ir.AttrFloat32("scale", 0.0)
    graph.outputs[:] = [value for value in graph.outputs if value.name in outputs]
