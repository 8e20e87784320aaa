"""Runs one stage on one sample, and keeps a sketch of every value."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gsurg.inspect.diff.sketch import Sketch, as_audio, sketch
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.piecewise import record
from gsurg.surgery.programs.program import Program

OnProgress = Callable[[str, float], None]
"""Receives a description of the current work, and the share of it that is done."""
_AUDIO_BYTES = 64 << 20
"""Audio kept for display and saving: about ten minutes at 24 kHz."""


@dataclass
class Survey:
    """Every value of one stage on one sample."""

    sketches: dict[str, Sketch] = field(default_factory=dict)
    audio: dict[str, Any] = field(default_factory=dict)
    """The values that look like audio, in full."""
    seen: list[str] = field(default_factory=list)
    """The values that could be computed, in the order of the graph."""
    stopped: str | None = None
    """Why the remaining values could not be computed."""

    def add(self, values: Arrays) -> None:
        for name, value in values.items():
            if (found := sketch(value)) is not None:
                self.sketches[name] = found
            if (wave := as_audio(value)) is not None:
                self.audio[name] = wave
        # Drop the earliest: those near the output are the ones worth hearing.
        while len(self.audio) > 1 and sum(wave.nbytes for wave in self.audio.values()) > _AUDIO_BYTES:
            del self.audio[next(iter(self.audio))]

    def counts(self) -> dict[str, int]:
        return {name: int(np.prod(each.shape)) for name, each in self.sketches.items()}


def survey(program: Program, feeds: Arrays, budget: int, progress: Callable[[float], None]) -> Survey:
    found = Survey()
    found.add(feeds)
    if program.level == "pte":
        found.stopped = "ExecuTorch's runtime shows no inner values"
        return found
    names = [name for row in program.rows() for name in row.outputs if name]
    try:
        progress(0.0)
        for values in record(program, [feeds], names, budget):
            found.add(values)
            found.seen += values
            values.clear()  # or it would be held while the next piece is computed
            progress(len(found.seen) / len(names))
    except RunError as error:
        found.stopped = str(error)
    return found
