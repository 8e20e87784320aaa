"""Keeps the names of a program's inputs, outputs and dimensions, which torch loses in a rewrite."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.dims import Dims
from gsurg.surgery.graph.ports import Bounds, Port, Signature

_KEY = "gsurg"
_UNBOUNDED = 1 << 80  # stands for "no limit" in arithmetic; any result above its square root has none either
SMALLEST_TRACED = 2
"""torch traces every dynamic size as at least this, and yet runs the program at 0 and 1."""
_SCALARS = {torch.SymInt: "int64", torch.SymFloat: "float64", torch.SymBool: "bool"}


@dataclass(frozen=True)
class Interface:
    """Names that match the inputs and outputs by position. Stored in the program's metadata, and so in its file."""

    inputs: Mapping[str, tuple[int | str, ...]]
    """The shape of each input, in which a dynamic size is a name or arithmetic on names."""
    outputs: tuple[str, ...]
    ranges: Mapping[str, Bounds]

    @classmethod
    def of(cls, program: ExportedProgram, earlier: Self | None = None) -> Self:
        """Return the interface stored in the program. If none fits it, use `earlier`, or else make up names."""
        for candidate in (cls._stored(program), earlier):
            if candidate is not None and candidate._fits(program):
                return candidate
        return cls._derived(program)

    def attach(self, program: ExportedProgram) -> None:
        meta = program.graph_module.meta
        meta["custom"] = {**meta.get("custom", {}), _KEY: asdict(self)}

    def signature(self, program: ExportedProgram) -> Signature:
        inputs = zip(self.inputs.items(), nodes.user_inputs(program), strict=True)
        outputs = zip(self.outputs, nodes.user_outputs(program), strict=True)
        symbols = self.symbols(program)
        return Signature(
            tuple(_port(name, nodes.example(node), shape) for (name, shape), node in inputs),
            tuple(port(name, nodes.example(node), symbols) for name, node in outputs),
        )

    def input_nodes(self, program: ExportedProgram) -> dict[str, Node]:
        """Map the name of each input to its placeholder."""
        return dict(zip(self.inputs, nodes.user_inputs(program), strict=True))

    def output_nodes(self, program: ExportedProgram) -> dict[str, Node]:
        """Map the name of each output to the node that computes it."""
        return dict(zip(self.outputs, nodes.user_outputs(program), strict=True))

    def input_sizes(self, program: ExportedProgram) -> Iterator[tuple[int | str, Any]]:
        """Pair each dimension of each input with the size, symbolic or fixed, that the program has there."""
        for shape, node in zip(self.inputs.values(), nodes.user_inputs(program), strict=True):
            yield from zip(shape, _sizes(node), strict=True)

    def dims(self) -> Dims:
        return Dims([Port(name, "", shape) for name, shape in self.inputs.items()])

    @cached_property
    def axis_bounds(self) -> dict[str, list[Bounds]]:
        """The range of each axis of each input, also where its size is arithmetic on others."""
        dims = self.dims()
        ranges = {name: self.ranges.get(name, (0, None)) for name in dims.places}
        lows = dims.resolve({name: low for name, (low, _) in ranges.items()})
        highs = dims.resolve({name: high or _UNBOUNDED for name, (_, high) in ranges.items()})
        return {
            name: [(low, high if high < _UNBOUNDED**0.5 else None) for low, high in zip(*ends, strict=True)]
            for name, *ends in zip(lows, lows.values(), highs.values(), strict=True)
        }

    def check_sizes(self, name: str, shape: tuple[int, ...]) -> None:
        """Raise RunError if an input's shape is outside the ranges that the program was exported for."""
        for dim, size, (low, high) in zip(self.inputs[name], shape, self.axis_bounds[name], strict=False):
            if isinstance(dim, str) and ((size < low and low > SMALLEST_TRACED) or size > (high or size)):
                raise RunError(f"{dim} is {size}, but the program was exported for {dim}={low}..{high or ''}")

    def symbols(self, program: ExportedProgram) -> dict[sympy.Symbol, sympy.Symbol]:
        """Map each of torch's symbols to the dimension's name, such as `s37` to `T`."""
        found: dict[sympy.Symbol, sympy.Symbol] = {}
        for dim, size in self.input_sizes(program):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                name = str(dim) if str(dim).isidentifier() else f"({dim})"
                found.setdefault(size.node.expr, sympy.Symbol(name, **size.node.expr.assumptions0))
        return found

    def names(self, program: ExportedProgram) -> dict[Node, str]:
        """Return the name by which rows and probes know each node's value."""
        taken = {*self.inputs, *self.outputs}
        inner = {node: f"{node.name}'" if node.name in taken else node.name for node in program.graph.nodes}
        return inner | {node: name for name, node in self.input_nodes(program).items()}

    def _fits(self, program: ExportedProgram) -> bool:
        ranks = [len(_sizes(node)) for node in nodes.user_inputs(program)]
        same_inputs = ranks == [len(shape) for shape in self.inputs.values()]
        return same_inputs and len(self.outputs) == len(nodes.user_outputs(program))

    @classmethod
    def _stored(cls, program: ExportedProgram) -> Self | None:
        try:
            stored = program.graph_module.meta["custom"][_KEY]
            shapes = stored["inputs"].items()
            inputs = {name: tuple(d if isinstance(d, int) else str(d) for d in dims) for name, dims in shapes}
            ranges = {name: (int(low), high and int(high)) for name, (low, high) in stored["ranges"].items()}
            return cls(inputs, tuple(map(str, stored["outputs"])), ranges)
        except (KeyError, TypeError, ValueError, AttributeError):
            return None

    @classmethod
    def _derived(cls, program: ExportedProgram) -> Self:
        """Make up an interface. A leading dynamic axis is called B, and the others T, T2 and so on."""
        inputs = nodes.user_inputs(program)
        symbols: dict[sympy.Symbol, sympy.Symbol] = {}
        ranges: dict[str, Bounds] = {}
        for sizes in map(_sizes, inputs):
            for axis, size in enumerate(sizes):
                free = size.node.expr.free_symbols if isinstance(size, torch.SymInt) else set()
                for symbol in sorted(free - symbols.keys(), key=str):
                    letter = "B" if axis == 0 and len(sizes) > 1 else "T"
                    count = sum(name[0] == letter for name in ranges)
                    name = f"{letter}{count + 1}" if count else letter
                    symbols[symbol] = sympy.Symbol(name, **symbol.assumptions0)
                    ranges[name] = bounds(program.range_constraints.get(symbol))
        shapes = {node.name: tuple(_dim(size, symbols) or 0 for size in _sizes(node)) for node in inputs}
        return cls(shapes, _output_names(program), ranges)


def bounds(known: Any) -> Bounds:
    """Convert one of torch's value ranges to Bounds."""
    if known is None:
        return 0, None
    low, high = (int(end) if isinstance(end, sympy.Integer) else None for end in (known.lower, known.upper))
    return low or 0, high


def port(name: str, value: Any, symbols: Mapping[sympy.Symbol, sympy.Symbol]) -> Port:
    return _port(name, value, tuple(_dim(size, symbols) for size in getattr(value, "shape", ())))


def _port(name: str, value: Any, shape: tuple[int | str | None, ...]) -> Port:
    """Describe a value as its callers see it: a complex tensor is a real one with a last axis of 2."""
    if not isinstance(value, torch.Tensor):
        return Port(name, _SCALARS.get(type(value), "int64" if isinstance(value, int) else "unknown"), ())
    dtype = value.dtype.to_real() if value.is_complex() else value.dtype
    return Port(name, str(dtype).removeprefix("torch."), (*shape, 2) if value.is_complex() else shape)


def _sizes(node: Node) -> tuple[Any, ...]:
    return tuple(getattr(nodes.example(node), "shape", ()))


def _dim(size: Any, symbols: Mapping[sympy.Symbol, sympy.Symbol]) -> int | str | None:
    if not isinstance(size, torch.SymInt):
        return int(size)
    expression = size.node.expr
    if expression.is_number:
        return int(expression)
    return str(expression.xreplace(symbols)) if expression.free_symbols <= symbols.keys() else None


def _output_names(program: ExportedProgram) -> tuple[str, ...]:
    count, tree = len(nodes.user_outputs(program)), program.call_spec.out_spec
    is_flat = tree is not None and all(child.num_leaves == 1 for child in tree.children())
    keys = tree.context if is_flat and isinstance(tree.context, list) else []
    if len(keys) == count and all(isinstance(key, str) for key in keys):
        taken = {node.name for node in nodes.user_inputs(program)}
        return tuple(f"{key}_out" if key in taken else key for key in keys)
    return ("output",) if count == 1 else tuple(f"output_{index}" for index in range(count))
