"""The list of host steps on either side of a graph."""

from collections.abc import Iterable, Mapping
from typing import Any

from gsurg.host import ports
from gsurg.host.kinds import KINDS
from gsurg.host.stream import IstftStream, open_stream

Step = dict[str, Any]
Arrays = dict[str, Any]


class Steps:
    """What the host does around a graph so that the whole equals the original model."""

    def __init__(self, before: Iterable[Step] = (), after: Iterable[Step] = ()) -> None:
        self._before = list(before)
        self._after = list(after)

    def before(self, inputs: Mapping[str, Any]) -> Arrays:
        """Turn the original model's inputs into the graph's."""
        return _run(self._before, inputs)

    def after(self, outputs: Mapping[str, Any]) -> Arrays:
        """Turn the graph's outputs into the original model's."""
        return _run(self._after, outputs)

    def stream(self, spec: str | None = None, *, length: int | None = None) -> IstftStream:
        """Start an iSTFT that takes the graph's output in chunks of frames: `push` each, then `flush`.

        `spec` picks among several stripped heads. `length` is for a head whose graph puts out `spec_length`.
        """
        return open_stream(self._after, spec, length)


def describe(steps: Steps) -> dict[str, list[Step]]:
    """Return the steps as the `host` entry of a meta file."""
    return {"before": steps._before, "after": steps._after}


def nest(outer: Steps, inner: Steps) -> Steps:
    """Combine the steps of two passes in a row. `inner` is the later pass, whose steps sit next to the graph."""
    return Steps(outer._before + inner._before, inner._after + outer._after)


def renames(steps: Iterable[Step]) -> dict[str, str]:
    """Return the name that each renamed array has after these steps."""
    found: dict[str, str] = {}
    for names in (step["names"] for step in steps if step["step"] == "rename"):
        unseen = {old: new for old, new in names.items() if old not in found.values()}
        found = unseen | {first: names.get(name, name) for first, name in found.items()}
    return found


def restrict(steps: Steps, outputs: Iterable[str]) -> Steps:
    """Drop the steps after the graph that read an output which is no longer among `outputs`."""
    available: Arrays = dict.fromkeys(outputs)
    kept = []
    for step in steps._after:
        if step["step"] == "rename":
            available = ports.rename(step, available)
        elif step["step"] == "cast":
            if available.keys().isdisjoint(step["types"]):
                continue
        elif step["input"] in available:
            available[step.get("output") or step["input"]] = None
        else:
            continue
        kept.append(step)
    return Steps(steps._before, kept)


def _run(steps: list[Step], arrays: Mapping[str, Any]) -> Arrays:
    if not isinstance(arrays, Mapping):
        raise TypeError("host steps take a dict of arrays by name, such as dict(zip(names, outputs))")
    current = dict(arrays)
    for step in steps:
        current = run_step(step, current)
    return current


def run_step(step: Step, arrays: Arrays) -> Arrays:
    return KINDS[step["step"]].run(step, arrays)
