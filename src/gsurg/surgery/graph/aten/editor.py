"""Edits an exported program. New code is written as plain torch, and traced into the graph."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx

from gsurg.surgery.graph.aten import nodes, state
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.nodes import compute
from gsurg.surgery.graph.aten.rebuild import drop_unused, fake_mode, make_parameter, set_outputs
from gsurg.surgery.graph.aten.retrace import functional, tracing
from gsurg.surgery.private_api.torch import pytree

_SAME_TENSOR = ("lift_fresh_copy", "lift_fresh", "detach", "detach_", "alias")
_RESHAPES = {
    torch.ops.aten.view.default: torch.ops.aten.reshape.default,
    torch.ops.aten.view_as.default: torch.ops.aten.reshape_as.default,
}


class Editor:
    """Edits a program, or a copy of it if it had in-place operators. So a pass must return what `finish` gives."""

    def __init__(self, program: ExportedProgram) -> None:
        self.program = functional(program)
        self.graph = self.program.graph
        changing = state.updates(self.program)
        self.weights = {
            node: tensor
            for node, tensor in nodes.weights(self.program).items()
            if node not in changing and isinstance(tensor, torch.Tensor)
        }
        """The tensors that never change, by their placeholder."""
        inputs = nodes.placeholders(self.program)
        self._user_inputs = [node for node, spec in inputs if spec.kind == InputKind.USER_INPUT]
        self._added: dict[Node, InputSpec] = {}
        self._by_content: dict[object, Node] = {}
        self._laid_out_anew: set[Node] = set()
        """The nodes whose strides may differ from those that their readers were traced with."""

    def constant(self, tensor: torch.Tensor, name: str) -> Node:
        """Add a tensor as a weight, or return the equal one that was added before."""
        tensor = tensor.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
        content = tensor.dtype, tensor.shape, zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy())
        if (known := self._by_content.get(content)) and torch.equal(self.weights[known], tensor):
            return known

        # torch wants the weights before the caller's inputs. With no such input, this goes first.
        specs = self.program.graph_signature.input_specs
        place = len(specs) - len(self._user_inputs) if self._user_inputs else 0
        with self.graph.inserting_before(next(iter(self._user_inputs), None)):
            node = self.graph.placeholder(f"c_{name}")
        node.target = key = node.name
        while key in self.program.constants or key in self.program.state_dict:
            key += "_"
        node.meta["val"] = fake_mode(self.program).from_tensor(tensor, static_shapes=True)
        self._added[node] = InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), key)
        specs.insert(place, self._added[node])
        self.program.constants[key] = self.weights[node] = tensor
        self._by_content[content] = node
        return node

    def parameter(self, tensor: torch.Tensor, name: str) -> Node:
        """Add a tensor as a parameter. ExecuTorch cannot lower a constant that several operators share."""
        node = self.constant(tensor, name)
        make_parameter(self.program, self._added[node])
        return node

    def value(self, node: Node) -> Any:
        """Compute the node's value if it depends on weights alone, and return None otherwise."""
        needed = nodes.ancestors([node])
        if not all(n in self.weights or (n.op == "call_function" and not nodes.is_random(n)) for n in needed):
            return None
        values: dict[Node, Any] = {}
        with torch.no_grad():
            for each in sorted(needed):  # nodes compare by their place in the graph
                values[each] = self.weights[each] if each in self.weights else compute(each, values)
        return values[node]

    def trace(self, function: Callable[..., Any], *arguments: Any, at: Node) -> Any:
        """Put `function(*arguments)` into the graph just before `at`, whose module and source line it gets.

        Nodes among the arguments reach the function as tensors or sizes, and those that it returns come back
        as nodes. A tensor from `torch.from_numpy` becomes a weight.
        """
        leaves, structure = pytree.tree_flatten(arguments)
        inputs = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Node)))
        returned: list[Any] = []

        def flat(*values: Any) -> list[Any]:
            given = dict(zip(inputs, values, strict=True))
            filled = [given[leaf] if isinstance(leaf, Node) else leaf for leaf in leaves]
            results, shape = pytree.tree_flatten(function(*pytree.tree_unflatten(filled, structure)))
            returned.append(shape)
            return list(results)

        mode = fake_mode(self.program)
        strict, mode.allow_non_fake_inputs = mode.allow_non_fake_inputs, True
        try:
            with tracing(), mode:
                examples = [_fresh(nodes.example(node)) for node in inputs]
                traced = make_fx(flat, tracing_mode="symbolic", pre_dispatch=True)(*examples)
        finally:
            mode.allow_non_fake_inputs = strict
        return pytree.tree_unflatten(self._inline(traced, inputs, at), returned[0])

    def _inline(self, traced: torch.fx.GraphModule, inputs: list[Node], at: Node) -> list[Any]:
        copies = dict(zip(traced.graph.find_nodes(op="placeholder"), inputs, strict=True))
        output = traced.graph.output_node()
        needed = nodes.ancestors([output])
        for node in filter(needed.__contains__, traced.graph.nodes):
            if node.op == "get_attr" and isinstance(
                body := getattr(traced, node.target), torch.fx.GraphModule
            ):
                self.program.graph_module.add_submodule(name := f"{at.name}_{node.target}", body)
                with self.graph.inserting_before(at):
                    copies[node] = self.graph.get_attr(name)
            elif node.op == "get_attr":
                copies[node] = self.constant(getattr(traced, node.target), at.name)
            elif nodes.op(node) in _SAME_TENSOR:
                copies[node] = copies[node.args[0]]
            elif node.op == "call_function":
                args, kwargs = torch.fx.map_arg((node.args, node.kwargs), copies.__getitem__)
                name = f"{at.name}_{nodes.op(node).strip('_')}"
                with self.graph.inserting_before(at):
                    copies[node] = self.graph.create_node(node.op, node.target, args, kwargs, name)
                copies[node].meta = {"val": nodes.example(node), **nodes.provenance(at)}
        return list(torch.fx.map_arg(output.args[0], copies.__getitem__))

    def replace(self, old: Node, new: Node) -> None:
        """Make the readers of `old` read `new`. If `new` was traced in for this, it also takes the name."""
        is_new = new.op == "call_function" and not new.users and new.name.startswith(f"{old.name}_")
        old.replace_all_uses_with(new, delete_user_cb=lambda user: user is not new)
        if _strides(old) != _strides(new):
            self._laid_out_anew.add(new)
        if is_new:
            old.name, new.name = new.name, old.name

    def inputs(self) -> dict[str, Node]:
        return Interface.of(self.program).input_nodes(self.program)

    def outputs(self) -> dict[str, Node]:
        return Interface.of(self.program).output_nodes(self.program)

    def set_outputs(self, outputs: dict[str, Node]) -> None:
        """Make the program return these nodes, under these names."""
        interface = replace(Interface.of(self.program), outputs=tuple(outputs))
        set_outputs(self.program, list(outputs.values()))
        interface.attach(self.program)

    def finish(self) -> ExportedProgram:
        # A `view` needs the memory layout that it was traced with, which elementwise operators hand on.
        for node in self.graph.nodes:
            if not self._laid_out_anew.isdisjoint(node.all_input_nodes):
                self._laid_out_anew.add(node)
                node.target = _RESHAPES.get(node.target, node.target)
        drop_unused(self.program)
        return self.program


def _strides(node: Node) -> str | None:
    return str(nodes.example(node).stride()) if nodes.is_tensor(node) else None


def _fresh(value: Any) -> Any:
    """Give a tensor its own identity. The tracer would merge two nodes that share one example."""
    return value.detach() if isinstance(value, torch.Tensor) else value
