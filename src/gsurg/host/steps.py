"""The list of host steps on either side of a graph."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gsurg.host import features, istft, ports
from gsurg.host.stream import IstftStream, open_stream

Step = dict[str, Any]
Arrays = dict[str, Any]
_KINDS: dict[str, Callable[[Step, Arrays], Arrays]] = {
    "cast": ports.cast,
    "fit": features.fit,
    "normalize": features.normalize,
    "stft": features.stft,
    "istft": istft.istft,
    "rename": ports.rename,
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

    def stream(self, spec: str | None = None, *, length: int | None = None) -> IstftStream:
        """An iSTFT that takes the graph's output in chunks of frames: `push` each, then `flush`.

        `spec` picks among several stripped heads. `length` is for a head whose graph puts out `spec_length`.
        """
        return open_stream(self._after, spec, length)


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
            available = ports.rename(step, available)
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
        current = _KINDS[step["step"]](step, current)
    return current
