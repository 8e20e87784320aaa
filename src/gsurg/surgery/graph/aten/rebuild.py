"""Copies a program, and brings its signature and types up to date after an edit."""

import copy
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import torch
from torch.export import ExportedProgram, ExportGraphSignature, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import (
    ConstantArgument,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx import Graph, GraphModule, Node, map_arg

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.nodes import compute
from gsurg.surgery.private_api import torch as private


def clone(program: ExportedProgram) -> ExportedProgram:
    """Copy a program, sharing nothing but its tensors and symbols."""
    sides = program.graph_signature.input_specs, program.graph_signature.output_specs
    specs = ([replace(spec, arg=copy.copy(spec.arg)) for spec in side] for side in sides)
    return private.copy_program(program, _clone_module(program.graph_module), ExportGraphSignature(*specs))


def _clone_module(module: GraphModule) -> GraphModule:
    graph = Graph()
    copies: dict[Node, Node] = {}
    for node in module.graph.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].name = node.name  # fx would change one that shadows a builtin, such as `input`
    duplicate = GraphModule(module, graph)
    duplicate.meta.update(module.meta)
    for name, child in module.named_children():
        if isinstance(child, GraphModule):
            setattr(duplicate, name, _clone_module(child))
    return duplicate


def fake_mode(program: ExportedProgram) -> private.FakeTensorMode:
    inputs = takewhile(lambda node: node.op == "placeholder", program.graph.nodes)
    # All nodes share one mode. Asking each of them would make every edit cost as much as the graph is large.
    modes = (private.detect_fake_mode([nodes.example(node)]) for node in inputs)
    found: private.FakeTensorMode | None = next(filter(None, modes), None)
    return found or private.FakeTensorMode(allow_non_fake_inputs=True)


def settle(program: ExportedProgram) -> None:
    """Infer the types of new nodes, and make the signature name the nodes that are now the outputs."""
    graph = program.graph
    for node in nodes.calls(program.graph_module):
        if "val" not in node.meta and not nodes.is_assertion(node):
            with fake_mode(program), private.enable_python_dispatcher():
                node.meta["val"] = compute(node, {each: nodes.example(each) for each in node.all_input_nodes})
    for spec, node in zip(program.graph_signature.output_specs, graph.output_node().args[0], strict=True):
        if isinstance(node, Node):
            spec.arg.name = node.name
    program.graph_module.recompile()


def drop_dead_nodes(program: ExportedProgram) -> None:
    """Remove the nodes that no output needs. In-place operators stay, and so do subgraphs that may hold one."""
    graph = program.graph
    has_writes = any(map(nodes.mutates, nodes.calls(program.graph_module)))
    blocks = (user for node in graph.find_nodes(op="get_attr") for user in node.users if has_writes)
    live = nodes.ancestors([graph.output_node(), *filter(nodes.mutates, graph.nodes), *blocks])
    # An assertion stays only if it keeps no tensor alive.
    for node in filter(nodes.is_assertion, graph.nodes):
        needs = nodes.ancestors([node], live.__contains__) - live
        live |= set() if any(map(nodes.holds_tensors, needs)) else needs
    for node in reversed(graph.nodes):
        if node not in live and node.op != "placeholder":
            graph.erase_node(node)


def drop_unused(program: ExportedProgram) -> int:
    """Remove the nodes and weights that no output needs, and return the number of those weights."""
    graph, signature = program.graph, program.graph_signature
    drop_dead_nodes(program)
    written = {spec.target for spec in signature.output_specs}
    before, kept = len(signature.input_specs), []
    for node, spec in nodes.placeholders(program):
        if node.users or spec.kind in (InputKind.USER_INPUT, InputKind.TOKEN) or spec.target in written:
            kept.append(spec)
        else:
            graph.erase_node(node)
    signature.input_specs[:] = kept
    targets = {spec.target for spec in kept}
    for stored in (program.state_dict, program.constants):
        for key in stored.keys() - targets:
            del stored[key]
    program.module_call_graph[1:] = [ModuleCallEntry(each.fqn) for each in program.module_call_graph[1:]]
    settle(program)
    return before - len(kept)


def make_parameter(program: ExportedProgram, spec: InputSpec) -> None:
    """Store this input of the program as a parameter, if it is a constant tensor."""
    if spec.kind == InputKind.CONSTANT_TENSOR:
        spec.kind = InputKind.PARAMETER
        program.state_dict[spec.target] = torch.nn.Parameter(program.constants.pop(spec.target), False)


def set_outputs(program: ExportedProgram, outputs: Sequence[Node]) -> None:
    """Make the program return these tensors: one by itself, or several as a tuple."""
    output, specs = program.graph.output_node(), program.graph_signature.output_specs
    state = [
        pair for pair in zip(output.args[0], specs, strict=True) if pair[1].kind != OutputKind.USER_OUTPUT
    ]
    output.args = ((*(node for node, _ in state), *outputs),)
    output.meta["val"] = tuple(map(nodes.example, output.args[0]))
    specs[:] = [spec for _, spec in state]
    specs += [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(node.name), None) for node in outputs]
    _set_call(
        program, out_spec=private.pytree.tree_structure(0 if len(outputs) == 1 else (0,) * len(outputs))
    )


def flatten_call(program: ExportedProgram) -> None:
    """Make the program take its inputs by position, without fixed arguments, and return no constants."""
    for node, spec in nodes.placeholders(program):
        if isinstance(spec.arg, ConstantArgument):
            replace_with_literal(node, spec.arg.value)
            program.graph.erase_node(node)
    specs = program.graph_signature.input_specs
    specs[:] = [spec for spec in specs if not isinstance(spec.arg, ConstantArgument)]
    inputs = nodes.user_inputs(program)
    tree = private.pytree.tree_structure(((0,) * len(inputs), {}))
    _set_call(program, in_spec=tree, forward_arg_names=[node.name for node in inputs])
    program.example_inputs = tuple(_zeros_like(nodes.example(node)) for node in inputs), {}
    private.drop_input_guards(program)  # they name the inputs by their old places
    if all(map(nodes.is_tensor, outputs := nodes.user_outputs(program))):
        set_outputs(program, outputs)
    settle(program)


def replace_with_literal(node: Node, literal: Any) -> None:
    """Make the node's readers take a plain Python value instead."""
    for user in list(node.users):
        user.args, user.kwargs = map_arg((user.args, user.kwargs), lambda n: literal if n is node else n)


def _set_call(program: ExportedProgram, **changes: Any) -> None:
    signature: ModuleCallSignature = program.module_call_graph[0].signature
    program.module_call_graph[0] = ModuleCallEntry("", replace(signature, **changes))


def _zeros_like(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return hint(value)
    return torch.zeros([hint(size) for size in value.shape], dtype=value.dtype)


def hint(size: Any) -> Any:
    """Return the number that a symbolic size had when it was traced."""
    if not isinstance(size, torch.SymInt):
        return size
    return int(size.node.expr.xreplace(size.node.shape_env.backed_var_to_val))


def without_ceil_and_floor(program: ExportedProgram) -> ExportedProgram:
    """Write the rounding of a symbolic float with `trunc`, which is the only one that a `.pt2` file can hold."""
    for node in [
        node for node in nodes.calls(program.graph_module) if node.target in (math.ceil, math.floor)
    ]:
        # Scaled up, any fraction truncates to a whole number of its own sign, which is clamped to the step to add.
        graph, (low, high) = node.graph, (0, 1) if node.target is math.ceil else (-1, 0)
        with graph.inserting_before(node):
            whole = graph.call_function(math.trunc, node.args)
            fraction = graph.call_function(operator.sub, (node.args[0], whole))
            scaled = graph.call_function(
                math.trunc, (graph.call_function(operator.mul, (fraction, 2.0**60)),)
            )
            step = graph.call_function(
                torch.sym_min, (graph.call_function(torch.sym_max, (scaled, low)), high)
            )
        node.target, node.args = operator.add, (whole, step)
    settle(program)
    return program


def prepare_for_decomposition(program: ExportedProgram) -> None:
    """Remove what torch would fail on when it decomposes the program."""
    # A check on a tensor's values, such as `torch._check_tensor_all`, has no form in ONNX or ExecuTorch.
    drop_dead_nodes(program)
    # torch's loader stores the range of an expression such as P+S where only single symbols are expected.
    ranges = getattr(fake_mode(program).shape_env, "var_to_range", {})
    for size in [size for size in ranges if not size.is_Symbol]:
        del ranges[size]
