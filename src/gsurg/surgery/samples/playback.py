"""Runs a model for many steps, with its state carried from each to the next."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gsurg.host.steps import Steps
from gsurg.surgery.errors import RunError, brief
from gsurg.surgery.graph.ports import Arrays

Step = Callable[[Arrays], Arrays]
Links = Mapping[str, str]
"""For each output that is state, the input that takes it."""

_DIFFERENT_FRAMES = 17


@dataclass(frozen=True)
class Feedback:
    """A run on made-up frames, which are a sample's own values shuffled."""

    links: Links
    signals: tuple[str, ...]
    """The inputs that get other values at each step."""
    steps: int

    def play(self, step: Step, feeds: Arrays) -> Arrays:
        """Return the last step's outputs."""
        rng = np.random.default_rng(0)
        frames = [
            {name: rng.permutation(feeds[name].ravel()).reshape(feeds[name].shape) for name in self.signals}
            for _ in range(_DIFFERENT_FRAMES)
        ]
        cycled = [frames[count % _DIFFERENT_FRAMES] for count in range(self.steps)]
        outputs: Arrays = {}
        for _, outputs in in_turn(step, feeds, cycled, self.links):  # noqa: B007
            pass
        return outputs


@dataclass(frozen=True)
class Clip:
    """A run on all windows of a recording. Its inputs and outputs keep their names whatever the passes do."""

    links: Links
    windows: Sequence[Arrays]
    hosted: Steps = field(default_factory=Steps)
    """The host steps that passes have put around the graph since."""

    def play(self, step: Step, feeds: Arrays) -> Arrays:
        """Return each output for all windows, stacked, and the last state."""

        def with_host(inputs: Arrays) -> Arrays:
            return on_host(self.hosted.after, step(on_host(self.hosted.before, inputs)))

        pieces: dict[str, list[Any]] = {}
        last: Arrays = {}
        for _, last in in_turn(with_host, feeds, self.windows, self.links):
            for name, value in last.items():
                if name not in self.links and isinstance(value, np.ndarray):
                    pieces.setdefault(name, []).append(value)
        return last | {name: _joined(each) for name, each in pieces.items()}


def in_turn(
    step: Step, first: Arrays, frames: Sequence[Arrays], links: Links
) -> Iterator[tuple[Arrays, Arrays]]:
    """Yield each step's inputs and outputs. `first` has the state to start from, and all inputs that stay."""
    state: Arrays = {}
    for frame in frames:
        feeds = first | frame | state
        outputs = step(feeds)
        state = {taker: outputs[name] for name, taker in links.items() if name in outputs}
        yield feeds, outputs


def on_host(step: Step, arrays: Arrays) -> Arrays:
    try:
        with np.errstate(all="ignore"):
            return step(arrays)
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise RunError(f"its host steps fail: {brief(error)}") from error


def _joined(pieces: Sequence[Any]) -> Any:
    is_regular = len({each.shape for each in pieces}) == 1
    return np.stack(pieces) if is_regular else np.concatenate([each.ravel() for each in pieces])
