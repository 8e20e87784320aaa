"""One stage of a model as plain data, from a model file or from a run folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.run.context import Declined
from gsurg.surgery.verify.metrics import Comparison


class KeptSample(NamedTuple):
    label: str
    is_given: bool
    file: Path


@dataclass
class Record:
    """What a run noted about one of its stages."""

    status: str
    seconds: float
    notes: list[str]
    declined: list[Declined]
    rules: dict[str, list[str]]
    """The rules behind each value that the stage added or removed."""
    previous: list[Comparison]
    original: list[Comparison]
    regions: list[Comparison]
    floor_snr: float | None
    samples: list[KeptSample]


@dataclass
class Snapshot:
    name: str
    level: str
    rows: list[Row]
    nodes: int | None
    bytes: int | None
    path: Path | None = None
    """The model's file, without which nothing can be run."""
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    """The type of each port. Empty for a stage of a run folder."""
    hosted: frozenset[str] = frozenset()
    """The inputs that a host step computes, and the outputs that a host step reads."""
    record: Record | None = None


def first_output(row: Row) -> str:
    """Return the name that identifies a node. Its own name may be missing or repeated."""
    return next(filter(None, row.outputs), "")
