"""Simplifies the terms that the tracer finds, and writes them as the formulas of a meta file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsurg.host.formula import Array
from gsurg.passes._shared.signal.operators import Term


@dataclass(frozen=True)
class PerBin:
    """A constant with one value for each frequency bin."""

    values: tuple[float, ...]


def simplify(term: Term) -> Term:
    """Drop the zeros and ones that exporters leave when they multiply a real by a complex number."""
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
    """Describe a spectrum by its magnitude and phase if the terms have that form, and else by its two parts."""
    for magnitude, phase in _factored(real, "cos"):
        if (magnitude, phase) in _factored(imag, "sin"):
            return {"magnitude": magnitude, "phase": phase}
    return {"real": real, "imag": imag}


def _factored(term: Term, function: str) -> list[tuple[Term, Term]]:
    """List each `(factor, angle)` for which the term is `factor * function(angle)`."""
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
    """Return the shortest decimal for a float32, such as 0.1 for 0.10000000149."""
    return float(str(np.float32(number))) if np.float32(number) == np.float64(number) else number


def outline(formula: Any) -> str:
    """Write a formula for a message, as in `min(exp(a), 100)`."""
    if isinstance(formula, list):
        return f"{formula[0]}({', '.join(map(outline, formula[1:]))})"
    if isinstance(formula, dict):
        return "[per bin]"
    return formula if isinstance(formula, str) else f"{formula:g}"


def listed(array: Array) -> list[Any]:
    """Convert an array to lists for a meta file, with the nine digits that identify a float32."""
    return [listed(each) if np.ndim(each) else float(f"{each:.9g}") for each in array]
