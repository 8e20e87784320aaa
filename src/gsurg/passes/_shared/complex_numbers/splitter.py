"""Rewrites a torch program so that it holds no complex tensor."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from gsurg.passes._shared.complex_numbers.pair import Pair, Unsupported
from gsurg.passes._shared.complex_numbers.rules import RULES, Rule
from gsurg.passes._shared.spectral.torch_stft import settings_of
from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.rebuild import fake_mode, replace_with_literal
from gsurg.surgery.private_api.torch import map_example_inputs, pytree

_ARITHMETIC = frozenset({"add", "sub", "rsub", "mul", "div", "pow"})


class Splitter:
    def __init__(self, program: ExportedProgram) -> None:
        self._editor = Editor(program)
        self._pairs: dict[Node, Any] = {}
        """The Pair of nodes, or the list of Pairs, that replaces each complex value."""
        self.rewritten: list[str] = []
        self.ports: list[str] = []

    def split(self) -> ExportedProgram:
        """Rewrite the program in place. Raises CheckError for an operator that has no real form."""
        editor = self._editor
        body = [node for node in editor.graph.nodes if node.op == "call_function"]
        live = nodes.ancestors([editor.graph.output_node()])
        self._split_inputs()
        for node in body:
            reads_pairs = any(each in self._pairs for each in node.all_input_nodes)
            if node in live and (reads_pairs or nodes.is_complex(node) or nodes.is_fourier(node)):
                self._split_node(node)
        self._pack_outputs()
        for node in filter(nodes.is_assertion, body):
            if any(each in self._pairs for each in node.all_input_nodes):
                editor.graph.erase_node(node)
        program = editor.finish()
        for node in nodes.calls(program.graph_module):
            if nodes.is_complex(node):
                raise _refusal(node, "it lies inside a branch or a loop")
        return program

    def _split_inputs(self) -> None:
        editor, program = self._editor, self._editor.program
        for node, tensor in list(editor.weights.items()):
            if tensor.is_complex():
                parts = {"real": tensor.real, "imag": tensor.imag}
                self._pairs[node] = Pair(*(editor.constant(x, f"{node.name}_{k}") for k, x in parts.items()))

        interface = Interface.of(program)
        shapes = dict(interface.inputs)
        first = next(node for node in editor.graph.nodes if node.op != "placeholder")
        for name, node in editor.inputs().items():
            if nodes.is_complex(node):
                with fake_mode(program):
                    was = nodes.example(node)
                    node.meta["val"] = torch.empty((*was.shape, 2), dtype=was.dtype.to_real())
                node.meta.pop("tensor_meta", None)
                self._pairs[node] = editor.trace(lambda x: Pair(x[..., 0], x[..., 1]), node, at=first)
                shapes[name] = (*shapes[name], 2)
                self.ports.append(name)
        replace(interface, inputs=shapes).attach(program)
        map_example_inputs(program, lambda x: torch.view_as_real(x) if x.is_complex() else x)

    def _split_node(self, node: Node) -> None:
        if nodes.op(node) == "getitem":
            self._pairs[node] = self._pairs[node.args[0]][node.args[1]]
            return
        if nodes.op(node) not in RULES or (nodes.op(node) == "view" and "dtype" in nodes.arguments(node)):
            raise _refusal(node, "")
        is_framed = nodes.op(node) in ("stft", "istft")
        arguments = settings_of(node, self._editor) if is_framed else nodes.arguments(node)
        given = torch.fx.map_arg(arguments, lambda each: self._pairs.get(each, each))
        try:
            rule = partial(_apply, RULES[nodes.op(node)], node)
            result = self._editor.trace(rule, dict(given), at=node)
        except Unsupported as error:
            raise _refusal(node, str(error)) from None
        self.rewritten.append(node.name)
        if nodes.is_complex(node):
            self._pairs[node] = result
        elif isinstance(result, Node):
            self._editor.replace(node, result)
        else:  # a size that is fixed
            replace_with_literal(node, result)

    def _pack_outputs(self) -> None:
        editor, output = self._editor, self._editor.graph.output_node()
        self.ports += [name for name, node in editor.outputs().items() if node in self._pairs]
        for node in output.all_input_nodes:
            if node in self._pairs:
                packed = editor.trace(lambda z: torch.stack(z.dense(), -1), self._pairs[node], at=output)
                packed.meta |= nodes.provenance(node)
                output.replace_input_with(node, packed)


def _apply(rule: Rule, node: Node, arguments: dict[str, Any]) -> Any:
    """Run a rule, and give both parts of its result the node's real type and a common shape."""
    wanted = pytree.tree_leaves(nodes.example(node))[0]
    if not isinstance(wanted, torch.Tensor):
        return rule(node.target, arguments)
    dtype = wanted.dtype.to_real() if wanted.is_complex() else wanted.dtype

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        return tensor if tensor.dtype == dtype else tensor.to(dtype)

    def conform(value: Any) -> Any:
        if dtype == torch.bool and isinstance(value, Pair):
            return value.re | value.im
        if not wanted.is_complex():
            return value.dense().re if isinstance(value, Pair) else value
        parts = pytree.tree_map_only(torch.Tensor, cast, Pair.of(value))
        if all(isinstance(part, torch.Tensor) for part in parts):
            same = parts.re.ndim == parts.im.ndim and statically_known_true(sym_eq(*(x.shape for x in parts)))
            return parts if same else Pair(*torch.broadcast_tensors(*parts))
        return parts

    if nodes.op(node) in _ARITHMETIC:
        arguments = pytree.tree_map_only(torch.Tensor, cast, arguments)
    result = rule(node.target, arguments)
    return [conform(each) for each in result] if isinstance(result, list) else conform(result)


def _refusal(node: Node, reason: str) -> CheckError:
    return CheckError(
        f"there is no real form{f', since {reason},' if reason else ''} for {nodes.locate(node)}\n"
        "Write that line with real tensors, or leave it out with `gsurg export --module` or --call."
    )
