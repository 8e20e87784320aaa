"""The list of host steps on either side of a graph."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gsurg.host import features, istft

Step = dict[str, Any]
Arrays = dict[str, Any]


class Kind(NamedTuple):
    run: Callable[[Step, Arrays], Arrays]
    fields: frozenset[str]


def _rename(step: Step, arrays: Arrays) -> Arrays:
    return {step["names"].get(name, name): array for name, array in arrays.items()}


def _cast(step: Step, arrays: Arrays) -> Arrays:
    """NumPy knows bfloat16 only once ml_dtypes is imported. Without it, such an array stays float32."""
    known = {name: kind for name, kind in step["types"].items() if kind in np.sctypeDict and name in arrays}
    return arrays | {name: np.asarray(arrays[name]).astype(kind) for name, kind in known.items()}


KINDS = {
    "cast": Kind(_cast, frozenset({"types"})),
    "fit": Kind(features.fit, features.FIT_FIELDS),
    "normalize": Kind(features.normalize, features.NORMALIZE_FIELDS),
    "stft": Kind(features.stft, features.STFT_FIELDS),
    "istft": Kind(istft.run, istft.FIELDS),
    "rename": Kind(_rename, frozenset({"names"})),
}


class Steps:
    """What the host does around a graph so that the whole equals the original model."""

    def __init__(self, before: Iterable[Step] = (), after: Iterable[Step] = ()) -> None:
        self._before = list(before)
        self._after = list(after)

    def before(self, inputs: Mapping[str, Any]) -> Arrays:
        """The original model's inputs, as the graph takes them."""
        return _run(self._before, inputs)

    def after(self, outputs: Mapping[str, Any]) -> Arrays:
        """The graph's outputs, as the original model gave them."""
        return _run(self._after, outputs)


def describe(steps: Steps) -> dict[str, list[Step]]:
    return {"before": steps._before, "after": steps._after}


def nest(outer: Steps, inner: Steps) -> Steps:
    """The steps of two surgeries in a row: the later one's sit nearer to the graph."""
    return Steps(outer._before + inner._before, inner._after + outer._after)


def restrict(steps: Steps, outputs: Iterable[str]) -> Steps:
    """Without the steps whose input a cut has taken away."""
    available: Arrays = dict.fromkeys(outputs)
    kept = []
    for step in steps._after:
        if step["step"] == "rename":
            available = _rename(step, available)
        elif step["step"] == "cast":
            if available.keys().isdisjoint(step["types"]):
                continue
        elif step["input"] in available:
            available[step["output"]] = None
        else:
            continue
        kept.append(step)
    return Steps(steps._before, kept)


def _run(steps: list[Step], arrays: Mapping[str, Any]) -> Arrays:
    if not isinstance(arrays, Mapping):
        raise TypeError("host steps take a dict of arrays by name, such as dict(zip(names, outputs))")
    current = dict(arrays)
    for step in steps:
        current = KINDS[step["step"]].run(step, current)
    return current
