"""Runs torch's dynamo exporter. Its optimizer stays off, because it deletes small constants."""

import re

import onnx_ir as ir
import torch
from torch.export import ExportedProgram

from gsurg.passes._shared.workarounds import rewritten
from gsurg.passes.to_onnx.workarounds import rule_for
from gsurg.surgery.errors import CheckError, brief
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.rebuild import flatten_call, prepare_for_decomposition
from gsurg.surgery.graph.aten.retrace import inherited_names, tracing, with_origins
from gsurg.surgery.graph.onnx import opsets
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.graphs import Names, all_graphs, values_of
from gsurg.surgery.run.context import PassContext

_LOWEST_NATIVE_OPSET = 18  # torch's translations are written for this opset
_FAILED_NODE = re.compile(r"translating node %(\w+)")
_TRACE = "pkg.torch.onnx.stack_trace"
_SPLIT_FIRST = "Put --pass split-complex before the conversion."


def run(program: ExportedProgram, context: PassContext, *, opset: int) -> ir.Model:
    for node in nodes.calls(program.graph_module):
        if any(isinstance(each, complex) for each in node.args):
            raise CheckError(
                f"ONNX cannot express the complex literal in {nodes.locate(node)}\n{_SPLIT_FIRST}"
            )
    prepare_for_decomposition(program)
    program = rewritten(program, rule_for)
    interface, source = Interface.of(program), with_origins(program)
    flatten_call(source)
    try:
        with tracing():
            exported = torch.onnx.export(
                source, opset_version=max(opset, _LOWEST_NATIVE_OPSET), optimize=False, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        raise CheckError(_explain(program, error)) from error
    model: ir.Model = exported.model
    renamed = {node.name: name for node, name in inherited_names(program, exported.exported_program).items()}
    _name_values(model, renamed, interface)
    _name_dims(model, exported.exported_program, interface)
    for node in (node for graph in all_graphs(model) for node in graph):
        # Whole stack traces outweigh a small model, and give away the folders of the machine.
        file, _, line = nodes.source_line(node.metadata_props.pop(_TRACE, ""))[0].rpartition(":")
        node.metadata_props.update({_TRACE: f'File "{file}", line {line}'} if file else {})
        node.metadata_props.pop("pkg.torch.onnx.fx_node", None)
    model.metadata_props.update(context.program.metadata())
    # torch silently keeps another opset where it cannot give the one that was asked for.
    return model if model.opset_imports[""] == opset else opsets.convert(model, opset)


def _name_values(model: ir.Model, renamed: dict[str, str], interface: Interface) -> None:
    """Give values the names that they had in the program, so that lineage and checks reach across the levels."""
    graph = model.graph
    for node in graph:
        for value in node.outputs:
            value.name = renamed.get(value.name or "", value.name)
    for index, value in enumerate(graph.outputs):
        if value.producer() is None or value in graph.outputs[:index]:
            copy = graph.outputs[index] = Builder(graph).at_end("output").op("Identity", value)
            copy.type, copy.shape = value.type, value.shape

    ports = dict(zip((*graph.inputs, *graph.outputs), (*interface.inputs, *interface.outputs), strict=True))
    names, taken = Names(graph), set(ports.values())
    for value in list(values_of(graph)):
        if value not in ports and value.name in taken:
            value.name = names.fresh(value.name)
    for value, name in ports.items():
        value.name = name


def _name_dims(model: ir.Model, program: ExportedProgram, interface: Interface) -> None:
    symbols = {str(symbol): str(name) for symbol, name in interface.symbols(program).items()}

    def named(dim: int | ir.SymbolicDim) -> int | str | None:
        if isinstance(dim, int) or dim.value is None:
            return dim if isinstance(dim, int) else None
        return re.sub(r"\bs\d+\b", lambda symbol: symbols.get(symbol[0], symbol[0]), dim.value)

    for value in (value for graph in all_graphs(model) for value in values_of(graph)):
        if value.shape is not None and not value.shape.is_static():
            value.shape = ir.Shape(map(named, value.shape))
    for value, port in zip(model.graph.inputs, interface.signature(program).inputs, strict=True):
        value.shape = ir.Shape(port.shape or ())


def _explain(program: ExportedProgram, error: BaseException) -> str:
    causes = [error]
    while causes[-1].__cause__ is not None:
        causes.append(causes[-1].__cause__)
    text = " ".join(map(str, causes))
    calls = list(nodes.calls(program.graph_module))
    named = (node for node in calls if re.search(rf"\b{re.escape(str(node.target))}\b", text))
    failed = (node for node in calls if node.name in _FAILED_NODE.findall(text))
    culprit = next(named, None) or next(failed, None)
    problem = f"ONNX cannot express {nodes.locate(culprit)}\n" if culprit else ""
    if any(map(nodes.is_complex, calls)):
        return problem + _SPLIT_FIRST
    return (
        f"{problem}torch says: {brief(causes[-1])}.\n"
        "Try a higher opset, or cut the model with `gsurg export --module` or --call."
    )
