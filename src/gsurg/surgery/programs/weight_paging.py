"""Runs a large model a few layers at a time, so that only their weights are in memory.

A runtime maps every weight that it reads, and its optimizer makes a packed copy of each.
"""

import ctypes
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.session import ModelFile, Probe, Runtime, Session


@dataclass(frozen=True)
class Page:
    """Consecutive nodes, which are loaded together."""

    reads: set[str]
    """Values from earlier pages."""
    gives: list[str]


def split(
    rows: Sequence[Row],
    sizes: Mapping[str, int],
    fed: set[str],
    probe: Probe,
    fetch: Sequence[str],
    most_bytes: int,
) -> list[Page]:
    """Split the nodes that `fetch` needs by the `sizes` of their weights. `fed` has the inputs.

    What follows from weights alone is not passed on, but computed in each page that reads it.
    """
    needed, wanted, steps = set[str](), set(fetch), []
    for row in reversed(rows):
        if not (needed.isdisjoint(row.outputs) and wanted.isdisjoint(row.outputs)):
            steps.append(row)
            needed.update(name for name in row.inputs if name not in probe.override)

    varying = {*fed, *probe.override}
    weights_of = {name: {name} for name in sizes.keys() - varying}
    groups: list[tuple[list[Row], set[str]]] = [([], set())]
    for row in reversed(steps):
        weights = {each for name in row.inputs for each in weights_of.get(name, ())}
        if varying.isdisjoint(row.inputs):
            weights_of |= {name: weights for name in row.outputs if name not in varying}
            if wanted.isdisjoint(row.outputs):
                continue
        else:
            varying.update(filter(None, row.outputs))
        held = groups[-1][1]
        if held and not weights <= held and sum(sizes[name] for name in held | weights) > most_bytes:
            groups.append(([], set()))
        groups[-1][0].append(row)
        groups[-1][1].update(weights)

    pages, read_later = [], set[str]()
    for group, _ in reversed(groups):
        made = [name for row in group for name in row.outputs if name]
        gives = [name for name in made if name in wanted or name in read_later]
        reads = {name for row in group for name in row.inputs if name in varying} - {
            *made,
            *fed,
            *probe.override,
        }
        pages.append(Page(reads, gives))
        read_later |= reads
    pages[0].gives.extend(wanted.difference(*(page.gives for page in pages)))  # inputs and constants
    return pages[::-1]


def paged(
    pages: Sequence[Page],
    write: Callable[[Probe], ModelFile],
    runtime: Runtime,
    probe: Probe,
    fetch: Sequence[str],
) -> Session:
    """Return a session that loads, runs and drops each page in turn. Each page's file is written once."""
    files: dict[int, ModelFile] = {}

    def run(feeds: Mapping[str, Any]) -> Arrays:
        held: Arrays = {}
        for index, page in enumerate(pages):
            given = {name: held[name] for name in page.reads}
            if index not in files:
                files[index] = write(Probe(page.gives, {**probe.override, **given}, probe.nudge))
            _return_freed_memory()
            held |= runtime.load(files[index])({**feeds, **given})
            needed = set(fetch).union(*(later.reads for later in pages[index + 1 :]))
            held = {name: each for name, each in held.items() if name in needed}
        return {name: held[name] for name in fetch}

    return run


def _return_freed_memory() -> None:
    """glibc keeps much of what the last page freed, which would add to the next page's peak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
