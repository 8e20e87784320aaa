"""Finds the outputs that a model expects back as inputs on its next step, where names and shapes make it plain."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.ports import Arrays, Port, Signature
from gsurg.surgery.samples.values import is_named_like_length

_DIRECTIONS = frozenset(
    {"in", "input", "prev", "previous", "last", "old", "past"}
    | {"out", "output", "new", "next", "present", "updated"}
)
_STATE = re.compile(r"state|hidden|cache|memory|carry|context|past|prev|^[hc]x?\d*$", re.IGNORECASE)


def is_named_like_state(name: str) -> bool:
    return bool(_STATE.search(name))


def check_links(links: Mapping[str, str], signature: Signature) -> dict[str, str]:
    """Return what `--state` names, or raise InputError if the model cannot feed that back."""
    outputs, inputs = ({port.name: port for port in side} for side in (signature.outputs, signature.inputs))
    for output, taker in links.items():
        said = f"--state {output}={taker}"
        if output in inputs and taker in outputs and output not in outputs:
            raise InputError(f"{said}: write the output first, as in {taker}={output}.")
        for name, ports, side in ((output, outputs, "output"), (taker, inputs, "input")):
            if name not in ports:
                raise InputError(f"{said}: the model has no {side} {name!r}. {suggest(name, ports)}")
        given, taken = outputs[output], inputs[taker]
        ranks = {len(port.shape) for port in (given, taken) if port.shape is not None}
        if len(ranks) > 1 or given.type not in (taken.type, "unknown"):
            raise InputError(
                f"{said}: the output is {given}, but the input takes {taken}. Name another pair."
            )
    return dict(links)


def find_state(feeds: Arrays, outputs: Arrays, ports: Sequence[Port] | None = None) -> dict[str, str]:
    """Return, for each output that is state, the input that takes it.

    The two have the same type and shape. Either their names differ only by a word such as `next`, or no other
    output could be meant. With `ports`, only those can be state, and may grow along one dynamic axis.
    """
    shapes = dict.fromkeys(feeds, None) if ports is None else {port.name: port.shape for port in ports}
    shapes = {
        name: each
        for name, each in shapes.items()
        if is_named_like_state(name) or not is_named_like_length(name)
    }
    rest = [(o, i) for o in outputs for i in shapes if o != i and _fits(outputs[o], feeds[i], shapes[i])]
    links: dict[str, str] = {}
    for is_likely in (
        lambda o, i: _stem(o) and _stem(i) in (_stem(o), _stem(o)[:-1]),
        lambda o, i: _STATE.search(i) and (_STATE.search(o) or _stem(o) != _words(o)),
        lambda o, i: _STATE.search(i),
        lambda o, i: len(outputs) > 1 and o != next(iter(outputs)) and i != next(iter(feeds)),
    ):
        likely = [(o, i) for o, i in rest if is_likely(o, i)]
        links |= {o: i for o, i in likely if sum(o == other or i == taker for other, taker in likely) == 1}
        rest = [(o, i) for o, i in rest if o not in links and i not in links.values()]
    return links


def _fits(output: Any, fed: Any, declared: Sequence[int | str | None] | None) -> bool:
    if not (isinstance(output, np.ndarray) and isinstance(fed, np.ndarray)):
        return False
    grown = [axis for axis, (new, old) in enumerate(zip(output.shape, fed.shape, strict=False)) if new != old]
    may_grow = declared is not None and len(grown) == 1 and not isinstance(declared[grown[0]], int)
    return (output.dtype, output.ndim) == (fed.dtype, fed.ndim) and (not grown or may_grow)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _stem(name: str) -> list[str]:
    """Drop the words that only say which way the state goes. `stateN`, `hn` and `h0` are PyTorch's habits."""
    name = re.sub(r"^([hc])_?[n0]$", r"\1", name).replace("past_key_values", "past")
    words = [word for word in _words(name) if word not in _DIRECTIONS]
    return words[:-1] if words[1:] and words[-1] == "n" else words
