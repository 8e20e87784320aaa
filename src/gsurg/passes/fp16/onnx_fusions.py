"""Keeps casts from breaking the fusions that onnxruntime applies when it loads a model."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import onnx_ir as ir

from gsurg.passes._shared.floats.flow import Op, flood
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.graphs import op


@dataclass(frozen=True)
class LayerNorm:
    """A layer norm that is spelt out in simple operators, of which the centring and division stay in float32.

    onnxruntime fuses it together with any Cast before it and any Cast before its scale. If there is only one
    of the two, the fused node's input and scale differ in type, and the model does not load.
    """

    centring: list[Op]
    """The mean and the subtractions, which read the signal."""
    affine: set[Op]
    """The scale and the bias."""

    def has_own_cast(self, half: Set[Op]) -> bool:
        """Check that the signal is computed in half, and is cast to float32 for this norm alone."""
        signal = self.centring[0].inputs[0]
        in_float32 = set(signal.readers) - half
        return signal.producer in half and in_float32 == set(self.centring) and not signal.is_output


def layer_norms(ops: Sequence[Op]) -> Iterator[LayerNorm]:
    """Find each mean whose subtraction is divided by something and then scaled by a constant."""
    for mean in (each for each in ops if each.kind == "ReduceMean" and each.inputs):
        subtractions = _readers([mean], "Sub")
        divisions = _readers(subtractions, "Div")
        if scales := list(filter(_reads_constant, _readers(divisions, "Mul"))):
            biases = filter(_reads_constant, _readers(scales, "Add"))
            yield LayerNorm([mean, *subtractions], {*_copies([*divisions, *scales]), *scales, *biases})


def _copies(sources: Sequence[Op]) -> set[Op]:
    """Find the Identities and idle Casts behind these operators, which onnxruntime drops before it fuses."""
    readers = (reader for source in sources for reader in source.after())
    return flood(readers, Op.after, lambda each: each.kind == "Identity")


def _readers(sources: Sequence[Op], kind: str) -> list[Op]:
    return [each for source in (*sources, *_copies(sources)) for each in source.after() if each.kind == kind]


def _reads_constant(reader: Op) -> bool:
    return any(value.is_static for value in reader.inputs)


def shield_norm(centring: Sequence[ir.Node], names: graphs.Names) -> None:
    """Hide a Cast before a norm whose scale is float32, behind a Reshape that changes nothing."""
    for signal in dict.fromkeys(node.inputs[0] for node in centring):
        assert signal is not None and signal.graph is not None
        if _behind_casts(signal)[1]:
            write = Builder(signal.graph, names).after(signal)
            hidden = write.op("Reshape", signal, write.op("Shape", signal))
            for node in centring:
                if node.inputs[0] is signal:
                    node.replace_input_with(0, hidden)


def shield_product(product: ir.Node, names: graphs.Names) -> None:
    """Put a Reshape that changes nothing between a MatMul and a Transpose that moves the first axis.

    On x86, onnxruntime crashes while loading the two with a Cast between them, be it one of its own, if the
    operands differ in rank: https://github.com/microsoft/onnxruntime/issues/28392.
    """
    ranks = {None if value is None or value.shape is None else len(value.shape) for value in product.inputs}
    if len(ranks) == 1 and None not in ranks:
        return
    for index, value in enumerate(product.inputs):
        assert value is not None and product.graph is not None
        source, was_half = _behind_casts(value)
        order = graphs.attribute(source, "perm", []) if source and op(source) == "Transpose" else []
        if was_half and len(order) > 2 and order[0] == 1:
            write = Builder(product.graph, names).before(product)
            product.replace_input_with(index, write.op("Reshape", value, [0] * len(order)))


def _behind_casts(value: ir.Value) -> tuple[ir.Node | None, bool]:
    """Return the node behind any Casts and Identities, and whether a value on the way there is float16."""
    was_half = value.dtype == ir.DataType.FLOAT16
    while (node := value.producer()) and op(node) in ("Cast", "Identity") and node.inputs[0] is not None:
        value = node.inputs[0]
        was_half |= value.dtype == ir.DataType.FLOAT16
    return node, was_half
