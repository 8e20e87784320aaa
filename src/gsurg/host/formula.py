"""Evaluates the small formulas in which a meta file records activations.

A formula is a number, the name of a variable, `{"per_bin": [...]}`, or `[function, argument, ...]`.
Comparisons give 0 or 1.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[np.float64])(x), x.dtype)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.logical_and,
    "atan": np.arctan,
    "ceil": np.ceil,
    "cos": np.cos,
    "div": np.divide,
    "equal": np.equal,
    "erf": _erf,
    "exp": np.exp,
    "floor": np.floor,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "isnan": np.isnan,
    "log": np.log,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "neg": np.negative,
    "not": np.logical_not,
    "or": np.logical_or,
    "pow": np.power,
    "round": np.rint,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "sign": np.sign,
    "sin": np.sin,
    "softplus": lambda x: np.logaddexp(0, x),
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "tanh": np.tanh,
    "trunc": np.trunc,
    "where": np.where,
    # Reductions of a [batch, samples] waveform, for peak and loudness normalisation.
    "clip_max": partial(np.max, axis=-1, keepdims=True),
    "clip_mean": partial(np.mean, axis=-1, keepdims=True),
    "batch_max": np.max,
    "batch_mean": np.mean,
}


def evaluate(formula: Any, variables: Mapping[str, Array]) -> Array:
    """Evaluate a formula in its variables' precision, so that rounding and overflow match the graph's."""
    dtype = np.result_type(*variables.values())

    def value(term: Any) -> Any:
        if isinstance(term, str):
            return variables[term]
        if isinstance(term, list):
            return np.asarray(FUNCTIONS[term[0]](*map(value, term[1:])), dtype)
        return np.asarray(term["per_bin"] if isinstance(term, dict) else term, dtype)

    with np.errstate(all="ignore"):
        return np.asarray(value(formula))


def needs_whole_clip(formula: Any) -> bool:
    """Tell whether a formula takes the peak or the mean of a waveform."""
    return isinstance(formula, list) and (
        formula[0].startswith(("clip_", "batch_")) or any(map(needs_whole_clip, formula[1:]))
    )
