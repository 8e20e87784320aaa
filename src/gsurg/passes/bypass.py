"""`bypass`: takes nodes out, and hands their readers the value that went into them."""

import onnx_ir as ir

from gsurg.passes._shared.lossy.keep import select
from gsurg.passes._shared.lossy.onnx import label, nodes_of
from gsurg.surgery.errors import CheckError, InputError
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import is_read, remove_unused
from gsurg.surgery.graph.onnx.rows import describe_node
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.samples.sample import Gap


def run(
    model: ir.Model, context: PassContext, *, nodes: list[str] | None, input: int | None, min_snr: float
) -> None:
    if not nodes:
        raise InputError(
            "bypass needs the nodes to take out, as in bypass:Clip_7. See `gsurg passes bypass`."
        )
    candidates = [node for node in nodes_of(model.graph) if graphs.op(node) != "Constant"]
    chosen, known = select(nodes, list(map(label, candidates)), "nodes"), Analysis.of(model)
    places = {node: _place(node, input, known) for node in candidates if label(node) in chosen}
    for node, place in places.items():
        source, result = node.inputs[place], node.outputs[0]
        assert source is not None and node.graph is not None
        context.changed("bypass", [graphs.name_of(result)])
        if result.is_graph_output():  # an output keeps its name, and so needs a node
            graphs.replace_value(result, Builder(node.graph).before(node).op("Identity", source))
        else:
            graphs.redirect(result, source)
    remove_unused(node.outputs[0] for node in places)
    context.budget(min_snr)
    # A loss is judged at ordinary levels, and a guard such as a Clip acts only beyond them.
    context.bridge.gaps.append(
        Gap("loud and quiet input, on which a bypassed node may matter", "give such --inputs")
    )


def _place(node: ir.Node, wanted: int | None, known: Analysis) -> int:
    """Pick the input that takes the place of the node's result. Raises CheckError if it cannot."""
    places = [place for place, value in enumerate(node.inputs) if value is not None]
    if wanted is not None and wanted not in places:
        raise InputError(f"bypass: the {describe_node(node)} has no input {wanted}. They count from 0.")
    if any(map(is_read, node.outputs[1:])):
        raise CheckError(
            f"the {describe_node(node)} has several results in use. Cut there with extract instead."
        )
    computed = [place for place in places if graphs.constant(node.inputs[place]) is None]
    for place in computed if wanted is None else [wanted]:
        if (source := node.inputs[place]) is not None and _may_stand_in(source, node.outputs[0], known):
            return place
    raise CheckError(
        f"the {describe_node(node)} changes the type or the shape of its input, so its readers cannot take that."
    )


def _may_stand_in(source: ir.Value, result: ir.Value, known: Analysis) -> bool:
    """Tell whether two values may have the same type and shape. What is not known here is left to the check."""
    if len({known[source].dtype, known[result].dtype} - {None}) > 1:
        return False
    before, after = known.shape(source), known.shape(result)
    if before is None or after is None:
        return True
    if len(before) != len(after):
        return False
    return all(
        a == b for a, b in zip(before, after, strict=True) if isinstance(a, int) and isinstance(b, int)
    )
