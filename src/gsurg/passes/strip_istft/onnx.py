"""`strip-istft` on ONNX."""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from gsurg.passes.strip_istft import sizes
from gsurg.passes.strip_istft.flow import Flow
from gsurg.passes.strip_istft.formulas import outline
from gsurg.passes.strip_istft.head import Head, find_head
from gsurg.passes.strip_istft.refusal import NoHead, Progress, TooShort
from gsurg.passes.strip_istft.study import Candidate
from gsurg.surgery.context import PassContext
from gsurg.surgery.errors import CheckError, RunError
from gsurg.surgery.formats.onnx.graphs import Names, name_of, nested_graphs, op, prune, values_of
from gsurg.surgery.formats.onnx.rows import describe_node
from gsurg.surgery.formats.program import Arrays, Program

_LONGER_TRIES = 2
_EXACT_ENOUGH = 90.0
_BUDGET_MARGIN = 10.0


def run(model: ir.Model, context: PassContext, *, at: str) -> None:
    search = _Search(context, at)
    heads = search.heads(context.program.succeeded_by(model))
    if not heads and model.functions:
        InlinePass()(model)
        heads = search.heads(context.program.succeeded_by(model))
        if heads:
            context.note("inlined the model's functions, since the head was inside one")
    if not heads:
        raise CheckError(f"the model has no iSTFT head. {search.closest()}")

    names = Names(model.graph)
    for head in heads:
        _cut(model, head, names, context)
        _tell(head, context)
    prune(model.graph)


class _Search:
    def __init__(self, context: PassContext, at: str) -> None:
        self._context, self._at = context, at
        self._feeds: dict[int, list[Arrays]] = {}
        self._refusals: list[tuple[ir.Node, NoHead]] = []

    def heads(self, program: Program) -> list[Head]:
        graph = program.model.graph
        flow = Flow(graph)
        found = []
        for output in dict.fromkeys(graph.outputs):
            for group in flow.candidates(output):
                try:
                    found.append(self._head(program, Candidate(flow, group, output)))
                    break
                except NoHead as refusal:
                    self._refusals.append((group[0], refusal))
                    if refusal.progress >= Progress.ENVELOPE:
                        self._context.decline(describe_node(group[0]), str(refusal))
        return found

    def _head(self, program: Program, candidate: Candidate) -> Head:
        for longer in range(_LONGER_TRIES + 1):
            if longer not in self._feeds:
                self._feeds[longer] = self._context.sampler.feeds_for(program, longer=longer)
            # The short samples stay, to check the result where the two edges meet.
            feeds = self._feeds[0] + (self._feeds[longer] if longer else [])
            try:
                return find_head(program, candidate, feeds, self._at, can_grow=longer < _LONGER_TRIES)
            except TooShort:
                continue
            except RunError as error:
                raise NoHead(f"it cannot be probed: {error}", Progress.FLOW) from error
        raise AssertionError("the last try cannot be too short")

    def closest(self) -> str:
        if not self._refusals:
            return "No inverse DFT, convolution or matrix product turns a spectrum into one of its outputs."
        node, refusal = max(self._refusals, key=lambda each: (op(each[0]) == "DFT", each[1].progress))
        return f"Closest was the {describe_node(node)}, but {refusal}."


def _cut(model: ir.Model, head: Head, names: Names, context: PassContext) -> None:
    graph = model.graph

    def add(
        op_type: str, inputs: list[ir.Value], name: str, **attributes: int | ir.TensorProtocol
    ) -> ir.Value:
        node = ir.node(op_type, inputs, attributes, name=names.fresh(f"node_{name}"))
        node.outputs[0].name = names.fresh(f"{name}_value")
        graph.append(node)
        return node.outputs[0]

    spec = head.sources[0]
    if len(head.sources) > 1:
        spec = add("Concat", head.sources, "spec", axis=head.axis)
    elif spec.is_graph_input() or spec.is_graph_output():
        spec = add("Identity", [spec], "spec")
    _claim(graph, spec, "spec", names)
    spec.type, spec.shape = ir.TensorType(ir.DataType.from_numpy(head.examples[0].dtype)), _shape(graph, head)
    head.step["input"] = spec.name
    for index, output in enumerate(graph.outputs):
        if output is head.output:
            graph.outputs[index] = spec

    if head.length is not None:
        source = next(value for value in graph.inputs if value.name == head.length.input)
        if head.length.axis is None:
            length = add("Identity", [source], "length")
            length.type, length.shape = source.type, source.shape
        else:
            axis = add("Constant", [], "length_axis", value=ir.tensor(head.length.axis, ir.DataType.INT64))
            length = add("Gather", [add("Shape", [source], "length_shape"), axis], "length")
            length.type, length.shape = ir.TensorType(ir.DataType.INT64), ir.Shape([])
        _claim(graph, length, f"{spec.name}_length", names)
        head.step["length"] = length.name
        graph.outputs.append(length)
    context.bridge.after.append(head.step)
    context.changed("strip-istft", [name_of(spec), head.step["output"]])


def _claim(graph: ir.Graph, value: ir.Value, name: str, names: Names) -> None:
    """Gives `value` the name. An inner value that has it makes way; an input or output keeps it."""
    holder = next((v for each in nested_graphs(graph) for v in values_of(each) if v.name == name), None)
    if holder is value:
        return
    if holder is None or holder in graph.inputs or holder in graph.outputs:
        value.name = names.fresh(name)
    else:
        holder.name, value.name = names.fresh(name), name


def _shape(graph: ir.Graph, head: Head) -> ir.Shape:
    """Dynamic axes are named after the inputs' where they follow one."""
    inputs = {value.name: value for value in graph.inputs}
    dims: list[int | str] = []
    for axis, role in enumerate(head.step["layout"]["axes"]):
        counts = [example.shape[axis] for example in head.examples]
        dim: int | str = counts[0] if len(set(counts)) == 1 else f"{head.step['output']}_{role}"
        if (found := sizes.multiple_of(counts, head.feeds)) and (shape := inputs[found[0].input].shape):
            followed = shape[found[0].axis or 0]
            if isinstance(followed, ir.SymbolicDim) and followed.value:
                dim = followed.value if found[1] == 1 else f"{found[1]}*{followed.value}"
        dims.append(dim)
    return ir.Shape(dims)


def _tell(head: Head, context: PassContext) -> None:
    step = head.step
    facts = f"n_fft {step['n_fft']}, hop {step['hop_length']}, padding {step['padding']}"
    facts += "" if step["gain"] == 1 else f", gain {step['gain']:g}"
    context.note(f"moved the iSTFT of {step['output']!r} to the host: {facts}")

    formulas = [f"{key} = {outline(formula)}" for key, formula in step["activations"].items()]
    formulas += [] if step["then"] == "wave" else [f"then {outline(step['then'])}"]
    text = ", ".join(formulas)
    text = text if len(text) < 160 else "the meta file has their activations"
    context.note(f"{step['input']!r} has {step['layout']['channels']} channels; {text}")

    if head.fell_back:
        context.decline("the cut at the projection", f"{head.fell_back}; cut at the spectrum instead")
    if head.match.snr < _EXACT_ENOUGH and step["result"]["type"] != "int16":
        context.budget(head.match.snr - _BUDGET_MARGIN)
        context.note(
            f"the graph's iSTFT is only {head.match.snr:.0f} dB from an exact one; the host's is exact"
        )
