"""The dynamic dimensions of a model's inputs, and the sizes that the user asks for."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.ports import Bounds, Port

Range = tuple[int, int]
# Guesses, which the user is shown. A wider range makes ExecuTorch reserve more memory.
_USUAL_BATCH, _USUAL_LENGTH = (1, 8), (8, 1000)
_TIME_NAME = re.compile(r"^t$|time|seq|len|frame|sample", re.IGNORECASE)
_NO_ARITHMETIC = (SyntaxError, ValueError, KeyError, TypeError, ArithmeticError)
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceiling": math.ceil,
    "Max": max,
    "Min": min,
}


class Dims:
    """A dimension is a free size, or arithmetic on free sizes, as in `past + seq` or `256*frames`."""

    def __init__(self, ports: Sequence[Port]) -> None:
        self.shapes: dict[str, list[int | str]] = {}
        for port in ports:
            shape = enumerate((None,) if port.shape is None else port.shape)
            self.shapes[port.name] = [f"{port.name}[{i}]" if d in (None, "", "?") else d for i, d in shape]
        written = dict.fromkeys(
            dim for shape in self.shapes.values() for dim in shape if isinstance(dim, str)
        )
        self._formulas = {text: tree for text in written if (tree := _formula(text, written)) is not None}
        self.places: dict[str, list[tuple[Port, int]]] = {}
        """Each free size, with the inputs and axes that depend on it."""
        for port in ports:
            for axis, dim in enumerate(self.shapes[port.name]):
                for name in self._free_in(dim):
                    self.places.setdefault(name, []).append((port, axis))

    def check_names(self, ranges: Mapping[str, Range]) -> None:
        """Raise InputError if `ranges` names a dimension that is not among the free sizes."""
        for name, text in zip(ranges, spell_ranges(ranges), strict=True):
            if name not in self.places:
                raise InputError(
                    f"--dim {text}: no input has a dynamic dimension {name!r}. {suggest(name, self.places)}"
                )

    def is_batch(self, name: str) -> bool:
        """Guess whether a free size counts the clips of a batch, from its name or else from its place."""
        if "batch" in name.lower():
            return True
        if is_named_like_time(name):
            return False
        has_rows = any(len(self.shapes[port.name]) > 1 for each in self.places.values() for port, _ in each)
        return has_rows and all(axis == 0 for _, axis in self.places[name])

    def usual_range(self, name: str, low: int) -> Range:
        """Guess a range for a dimension that starts at `low` and has no upper bound: a batch, or else time."""
        least, most = _USUAL_BATCH if name in self.places and self.is_batch(name) else _USUAL_LENGTH
        low = max(low, least)
        return low, low * most // least

    def _free_in(self, dim: int | str) -> list[str]:
        if isinstance(dim, int):
            return []
        return _names(self._formulas[dim]) if dim in self._formulas else [dim]

    def resolve(self, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        def size(dim: int | str) -> int:
            if isinstance(dim, int):
                return dim
            try:
                return int(_evaluate(self._formulas[dim], sizes)) if dim in self._formulas else sizes[dim]
            except ArithmeticError:
                return 0

        return {name: tuple(map(size, shape)) for name, shape in self.shapes.items()}


def is_named_like_time(name: str) -> bool:
    return "[" not in name and bool(_TIME_NAME.search(name))


def parse_bounds(text: str) -> Bounds | None:
    """Read `100`, `8..1000`, or `8..` for no upper bound. Return None for any other text."""
    match = re.fullmatch(r"\s*([0-9]{1,12})\s*(\.\.\s*([0-9]{1,12})?\s*)?", text)
    if match is None:
        return None
    high = match[3] if match[2] else match[1]
    return int(match[1]), None if high is None else int(high)


def parse_ranges(wanted: Mapping[str, Any] | Iterable[str]) -> dict[str, Range]:
    """Read `["T=100", "B=1..4"]` or `{"T": 100, "B": (1, 4)}`. One size is a range with equal ends."""
    if isinstance(wanted, Mapping):
        wanted = [
            f"{n}={'..'.join(map(str, v)) if isinstance(v, list | tuple) else v}" for n, v in wanted.items()
        ]
    ranges = {}
    for text in wanted:
        name, _, sizes = text.rpartition("=")
        low, high = parse_bounds(sizes) or (0, None)
        if not name.strip() or high is None:
            raise InputError(
                f"--dim {text}: expected NAME=SIZE or NAME=LOW..HIGH, such as T=100 or T=8..1000."
            )
        if low > high:
            raise InputError(f"--dim {text}: the range is empty. Write the smaller size first.")
        ranges[name.strip()] = low, high
    return ranges


def spell_ranges(ranges: Mapping[str, Range]) -> list[str]:
    """Write each range as `--dim` takes it."""
    return [
        f"{name}={low}" if low == high else f"{name}={low}..{high}" for name, (low, high) in ranges.items()
    ]


def _formula(text: str, written: Iterable[str]) -> ast.expr | None:
    """Parse a dimension as arithmetic. Return None for a plain name, which may hold a hyphen or a space."""
    try:
        tree = ast.parse(text[:200], mode="eval").body
        _evaluate(tree, dict.fromkeys(_names(tree), 7))
    except _NO_ARITHMETIC:
        return None
    if isinstance(tree, ast.Name):
        return None
    is_hyphenated = re.fullmatch(r"[\w-]+", text) and not set(_names(tree)) <= set(written)
    return None if is_hyphenated else tree


def _names(tree: ast.expr) -> list[str]:
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id not in _FUNCTIONS]


def _evaluate(tree: ast.expr, sizes: Mapping[str, int]) -> Any:
    match tree:
        case ast.Constant(int(value)):
            return value
        case ast.Name(name):
            return sizes[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand, sizes)
        case ast.BinOp(left, kind, right):
            return _OPERATORS[type(kind)](_evaluate(left, sizes), _evaluate(right, sizes))
        case ast.Call(ast.Name(name), arguments):
            return _FUNCTIONS[name](*(_evaluate(argument, sizes) for argument in arguments))
    raise ValueError("not arithmetic")


def evaluate(text: str) -> int | None:
    """Evaluate arithmetic on numbers alone. Return None for any other text."""
    try:
        return int(_evaluate(ast.parse(text[:200], mode="eval").body, {}))
    except _NO_ARITHMETIC:
        return None
