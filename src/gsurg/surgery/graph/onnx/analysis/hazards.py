"""Finds the places in a graph at which GPU runtimes go wrong, for the targets that report them and the fixes."""

from collections import defaultdict

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.facts import Knowledge
from gsurg.surgery.graph.onnx.analysis.sizes import at_least, product
from gsurg.surgery.graph.onnx.graphs import ancestors, attribute, op

_FROM_INTEGERS = ("Cast", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
ACTIVATIONS = (
    *(
        "Clip",
        "Elu",
        "Erf",
        "Gelu",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "Relu",
        "Sigmoid",
        "Softplus",
        "Tanh",
    ),
    "ThresholdedRelu",
)
"""Those that onnxruntime fuses into a convolution on WebGPU, with one entry point or both."""
_FOLDED_INTO_WEIGHTS = ("Add", "BatchNormalization", "Identity", "Mul")


def may_be_empty(value: ir.Value | None, known: Knowledge) -> bool:
    """Tell whether a tensor holds what a condition on data selected, and so may be empty on ordinary input."""
    shape = known.shape(value)
    if value is None or (shape is not None and at_least(product(shape), 1)):
        return False
    if op(maker := value.producer()) == "Unsqueeze" and maker:
        return may_be_empty(maker.inputs[0], known)
    if op(maker) == "Concat" and maker and not attribute(maker, "axis"):
        return all(may_be_empty(part, known) for part in maker.inputs)
    return any(op(node) in ("NonZero", "Compress") for node in ancestors([value]))


def is_second_activation(node: ir.Node, known: Knowledge) -> bool:
    """Tell whether an activation directly follows that of a convolution. WebGPU fuses both, and keeps the last."""
    first = node.inputs[0].producer() if node.inputs[0] else None
    if first is None or op(first) not in ACTIVATIONS:
        return False
    between = first.inputs[0]
    if between is None or sum(op(reader) != "Shape" for reader in between.consumers()) > 1:
        return False  # as in Mish, where the convolution's own result is needed too
    layer = between.producer()
    while layer is not None and op(layer) in _FOLDED_INTO_WEIGHTS:
        computed = [each for each in layer.inputs if each is not None and known[each].tensor is None]
        layer = computed[0].producer() if len(computed) == 1 else None
    return op(layer) == "Conv"


def has_paired_channels(node: ir.Node, known: Knowledge) -> bool:
    """Tell whether `onnxruntime-web/webgpu` reads a Conv's input channels in twos, which it does wrongly."""
    shape = known.shape(node.inputs[1])
    if not shape or attribute(node, "group", 1) != 1 or not isinstance(shape[1], int):
        return False
    is_product = (
        set(shape[2:]) == {1}
        and not any(attribute(node, "pads") or ())
        and max(attribute(node, "strides") or [1]) == 1
    )
    return shape[1] % 4 == 2 and not (isinstance(shape[0], int) and shape[0] % 4) and not is_product


def index_depth(node: ir.Node, known: Knowledge) -> int | None:
    """Count the axes that the indices of a GatherND or a ScatterND name."""
    shape = known.shape(node.inputs[1])
    return shape[-1] if shape and isinstance(shape[-1], int) else None


def may_share_a_shader(node: ir.Node, known: Knowledge) -> bool:
    """Tell whether a ScatterND's indices name several axes.

    onnxruntime-web's default entry point caches its shaders by rank and not by that count, for all models in a page.
    """
    return (index_depth(node, known) or 1) > 1


def uploads_over_others(graph: ir.Graph, known: Knowledge) -> list[ir.Node]:
    """Find the nodes that turn int64 into a tensor for the GPU, where another such tensor has the same shape.

    onnxruntime may then give both one buffer. onnxruntime-web's default entry point uploads into that at once,
    ahead of the queued work that still uses it.
    """

    def is_on_gpu(value: ir.Value) -> bool:
        facts = known[value]
        return bool(facts.shape) and facts.tensor is None and facts.dtype not in (None, ir.DataType.INT64)

    alike = defaultdict(list)
    for value in (value for node in graph for value in node.outputs if is_on_gpu(value)):
        alike[known.shape(value), known[value].dtype == ir.DataType.BOOL].append(value)
    found = []
    for values in alike.values():
        for value in values if values[1:] else ():
            node = value.producer()
            is_upload = (
                node and op(node) in _FROM_INTEGERS and known[node.inputs[0]].dtype == ir.DataType.INT64
            )
            if (
                node
                and is_upload
                and not any(map(_is_sized_by_data, node.inputs))
                and any(node not in ancestors([other]) for other in values)
            ):
                found.append(node)
    return found


def _is_sized_by_data(value: ir.Value | None) -> bool:
    """Tell whether a value is reshaped by a sum of data, which onnxruntime cannot see through, whatever gsurg can."""
    maker = value.producer() if value is not None else None
    if maker is None or op(maker) != "Reshape":
        return False
    sums = (each for each in ancestors(filter(None, maker.inputs[1:])) if op(each) == "ReduceSum")
    return any(each.inputs[0] is maker.inputs[0] for each in sums)
