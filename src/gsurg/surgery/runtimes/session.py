"""What every runtime gives for a loaded model, and the ways to look inside that model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gsurg.surgery.graph.ports import Arrays

Session = Callable[[Mapping[str, Any]], Arrays]
"""Runs a model on feeds, of which it takes those that it needs. Raises RunError."""
NUDGE = "gsurg::nudge"
"""The feed that says by how many units in the last place a probe's nudged values move."""


@dataclass(frozen=True)
class Probe:
    """A variation of a model, for looking inside it. Only what the fetched values need is computed."""

    fetch: Sequence[str] | None = None
    """The values to return instead of the outputs."""
    override: Mapping[str, Any] = field(default_factory=dict)
    """Values that are read from the feeds, each with an example. Fetching one still gives what was computed."""
    nudge: Mapping[str, Any] = field(default_factory=dict)
    """Values, each with an example, that get the rounding error that the NUDGE feed asks for."""
    as_shipped: bool = False
    """Run with the runtime's default optimizations, as a user would, not operator by operator."""
