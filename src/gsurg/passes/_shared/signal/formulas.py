"""Tidies the terms that tracing finds, and writes them as the formulas of a meta file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsurg.passes._shared.signal.operators import Term


@dataclass(frozen=True)
class PerBin:
    values: tuple[float, ...]


def simplify(term: Term) -> Term:
    """Drops the zeros and ones that exporters leave when they multiply a real by a complex number."""
    match term:
        case ("mul", 0.0, _) | ("mul", _, 0.0) | ("neg", 0.0):
            return 0.0
        case ("mul" | "div", x, 1.0) | ("mul", 1.0, x) | ("add" | "sub", x, 0.0) | ("add", 0.0, x):
            return simplify(x)
        case ("sub", 0.0, x) | ("mul", x, -1.0) | ("mul", -1.0, x):
            return simplify(("neg", x))
        case ("neg", ("neg", x)):
            return x
        case ("exp", 0.0):
            return 1.0
    return term


def activations(real: Term, imag: Term) -> dict[str, Term]:
    """As magnitude and phase where the graph has them."""
    for magnitude, phase in _factored(real, "cos"):
        if (magnitude, phase) in _factored(imag, "sin"):
            return {"magnitude": magnitude, "phase": phase}
    return {"real": real, "imag": imag}


def _factored(term: Term, function: str) -> list[tuple[Term, Term]]:
    if not isinstance(term, tuple) or term[0] != "mul":
        return []
    orders = (term[1], term[2]), (term[2], term[1])
    return [
        (factor, other[1]) for factor, other in orders if isinstance(other, tuple) and other[0] == function
    ]


def variables(term: Term) -> Iterator[Any]:
    if isinstance(term, tuple):
        for argument in term[1:]:
            yield from variables(argument)
    elif not isinstance(term, float | PerBin):
        yield term


def to_json(term: Term, names: Mapping[Any, str]) -> Any:
    if isinstance(term, tuple):
        return [term[0], *(to_json(argument, names) for argument in term[1:])]
    if isinstance(term, PerBin):
        return {"per_bin": [_short(number) for number in term.values]}
    return _short(term) if isinstance(term, float) else names[term]


def _short(number: float) -> float:
    """0.1 rather than 0.10000000149, where both are the same float32."""
    return float(str(np.float32(number))) if np.float32(number) == np.float64(number) else number


def outline(formula: Any) -> str:
    """For people: `min(exp(a), 100)`."""
    if isinstance(formula, list):
        return f"{formula[0]}({', '.join(map(outline, formula[1:]))})"
    return (
        "[per bin]" if isinstance(formula, dict) else formula if isinstance(formula, str) else f"{formula:g}"
    )
