"""Small questions about an exported program and its nodes."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.private_api.torch import pytree, schema_of

_SOURCE_LINE = re.compile(r'File "([^"]+)", line (\d+)[^\n]*(?:\n +(?!File ")([^\n]+))?')
_LIBRARY_FILE = re.compile(r"(-packages[/\\]torch|[/\\]gsurg[/\\](exporters|surgery))[/\\]|^<")
_ONLY_IN_TRAINING = ("train", "training", "dropout_p")
"""An operator with one of these arguments draws no random numbers if that is false or 0."""
_FOURIER = re.compile(r"_?fft_(?!.*(shift|freq))|i?stft$")


def op(node: Node) -> str:
    """Return the operator's name, without its overload or an `aten::` prefix: `add`, `getitem`."""
    if node.op != "call_function":
        return str(node.op)
    schema = schema_of(node.target)
    return str(schema.name.removeprefix("aten::") if schema else node.target.__name__)


def example(node: Node) -> Any:
    """Return the fake tensor, or other stand-in, that gives the node's type and symbolic shape."""
    return node.meta.get("val")


def arguments(node: Node) -> dict[str, Any]:
    """Return an operator's arguments by name, defaults included."""
    declared = schema_of(node.target).arguments
    named = {each.name: each.default_value for each in declared if each.has_default_value()}
    positional = {each.name: value for each, value in zip(declared, node.args, strict=False)}
    return {**named, **positional, **node.kwargs}


def permutation(node: Node) -> list[int] | None:
    """Return the order of axes that a `permute` or a `transpose` gives, or None for another operator."""
    if op(node) not in ("permute", "transpose"):
        return None
    given, rank = arguments(node), example(node).ndim
    if rank == 0:
        return []
    if "dims" in given:
        return [axis % rank for axis in given["dims"]]
    first, second = given["dim0"] % rank, given["dim1"] % rank
    return [{first: second, second: first}.get(axis, axis) for axis in range(rank)]


def is_tensor(node: Node) -> bool:
    return isinstance(example(node), torch.Tensor)


def dynamic_axes(node: Node) -> int:
    return sum(not isinstance(size, int) for size in example(node).shape)


def holds_tensors(node: Node) -> bool:
    return any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(example(node)))


def is_complex(node: Node) -> bool:
    return any(isinstance(x, torch.Tensor) and x.is_complex() for x in pytree.tree_leaves(example(node)))


def is_fourier(node: Node) -> bool:
    return node.op == "call_function" and bool(_FOURIER.match(op(node)))


def is_random(node: Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = arguments(node)
    return all(given[name] for name in _ONLY_IN_TRAINING if given.get(name) is not None)


def is_assertion(node: Node) -> bool:
    return node.op == "call_function" and op(node).startswith(("_assert", "sym_constrain_range"))


def mutates(node: Node) -> bool:
    schema = schema_of(node.target)
    return bool(schema and schema.is_mutable)


def graph_modules(module: GraphModule) -> Iterator[GraphModule]:
    """Yield the module, and those of its branches and loops at any depth."""
    return (each for each in module.modules() if isinstance(each, GraphModule))


def calls(module: GraphModule) -> Iterator[Node]:
    """Yield every operator's node, those inside branches and loops too."""
    return (node for each in graph_modules(module) for node in each.graph.nodes if node.op == "call_function")


def bodies(node: Node) -> dict[Node, GraphModule]:
    """Map each operand that is a subgraph, such as a branch of `cond`, to its module."""
    named = (each for each in node.all_input_nodes if each.op == "get_attr")
    found = {each: operator.attrgetter(each.target)(node.graph.owning_module) for each in named}
    return {each: body for each, body in found.items() if isinstance(body, GraphModule)}


def ancestors(nodes: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> set[Node]:
    """Return the nodes and all that they depend on, without going past a node for which `stop` holds."""
    pending, found = list(nodes), set()
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [] if stop(node) else node.all_input_nodes
    return found


def placeholders(program: ExportedProgram) -> list[tuple[Node, Any]]:
    """Pair each placeholder with its entry in the program's signature."""
    found = program.graph.find_nodes(op="placeholder")
    return list(zip(found, program.graph_signature.input_specs, strict=True))


def user_inputs(program: ExportedProgram) -> list[Node]:
    """Return the placeholders that a caller feeds, without the arguments that the export fixed."""
    given = [(node, spec) for node, spec in placeholders(program) if spec.kind == InputKind.USER_INPUT]
    return [node for node, spec in given if not isinstance(spec.arg, ConstantArgument)]


def user_outputs(program: ExportedProgram) -> list[Node]:
    results = zip(program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True)
    return [node for node, spec in results if spec.kind == OutputKind.USER_OUTPUT and isinstance(node, Node)]


def weights(program: ExportedProgram) -> dict[Node, Any]:
    """Map placeholders to the parameters, buffers and constants that they stand for."""
    stored = {**program.constants, **program.state_dict}
    return {node: stored[spec.target] for node, spec in placeholders(program) if spec.target in stored}


def provenance(node: Node) -> dict[str, Any]:
    """Return the node's source line and module, as metadata for the nodes that replace it."""
    return {key: node.meta[key] for key in ("stack_trace", "nn_module_stack", "torch_fn") if key in node.meta}


def scope_of(node: Node) -> str:
    """Return the path of the module that the node came from."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    return str(stack[-1][0]) if stack else ""


def source_of(node: Node) -> str:
    return source_line(node.meta.get("stack_trace") or "")[0]


def source_line(trace: str) -> tuple[str, str]:
    """Return a stack trace's innermost place outside torch and gsurg, as `file.py:12`, and the code there."""
    own = [frame for frame in _SOURCE_LINE.finditer(trace) if not _LIBRARY_FILE.search(frame[1])]
    if not own:
        return "", ""
    file = re.split(r"[/\\]", own[-1][1])[-1]
    return f"{file}:{own[-1][2]}", (own[-1][3] or "").strip()


def describe_node(node: Node) -> str:
    """Name a node for a message."""
    return Row(node.name, op(node), {}, [], [], [], {}, scope_of(node), source_of(node)).describe()


def locate(node: Node) -> str:
    """Name a node for an error, with the model's code that made it on a second line."""
    place, code = source_line(node.meta.get("stack_trace") or "")
    return f"the {describe_node(node)}" + (f"\n  {place}: {code}" if code else "")


def compute(node: Node, values: Mapping[Node, Any]) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    return node.target(*args, **kwargs)
