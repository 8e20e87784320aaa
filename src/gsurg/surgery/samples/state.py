"""Finds the outputs that a model expects back as inputs on its next step, where names and shapes make it plain."""

import re

import numpy as np

from gsurg.surgery.graph.ports import Arrays

_DIRECTIONS = frozenset(
    {"in", "input", "prev", "previous", "last", "old", "past"}
    | {"out", "output", "new", "next", "present", "updated"}
)
_STATE = re.compile(r"state|hidden|cache|memory|carry|context|past|prev|^[hc]x?\d*$", re.IGNORECASE)


def find_state(feeds: Arrays, outputs: Arrays) -> dict[str, str]:
    """Return, for each output that is state, the input that takes it.

    The two have the same type and shape. Either their names differ only by a word such as `next`, or no other
    output could be meant. A wrong guess costs no more than one odd sample.
    """
    arrays = {name: each for name, each in (feeds | outputs).items() if isinstance(each, np.ndarray)}
    layout = {name: (each.dtype, each.shape) for name, each in arrays.items()}
    rest = [(o, i) for o in outputs for i in feeds if o != i and o in layout and layout[o] == layout.get(i)]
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


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _stem(name: str) -> list[str]:
    """Drop the words that only say which way the state goes. `stateN`, `hn` and `h0` are PyTorch's habits."""
    words = [word for word in _words(re.sub(r"^([hc])_?[n0]$", r"\1", name)) if word not in _DIRECTIONS]
    return words[:-1] if words[1:] and words[-1] == "n" else words
