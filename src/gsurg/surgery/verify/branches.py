"""Finds the changed branches that no sample takes."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph import flow
from gsurg.surgery.graph.edit import Edit
from gsurg.surgery.graph.lineage import Row, flatten
from gsurg.surgery.samples.sample import Gap, Sample
from gsurg.surgery.verify.subject import Subject


@dataclass(frozen=True)
class Untaken:
    row: Row
    forced: Sample | None
    """A sample with the condition turned by force, if the other graph still branches on it."""
    gap: Gap


def untaken_branches(
    reference: Subject, edit: Edit, samples: Sequence[Sample], pinned: Collection[str]
) -> Iterator[Untaken]:
    values, rows = reference.program.values(), reference.program.rows()
    free = [port.name for port in reference.program.signature().inputs if port.name not in pinned]
    chosen = flow.descendants(rows, pinned) - flow.descendants(rows, free)
    computed = {name for row in reference.program.rows() for name in row.outputs}
    conditions = {row.inputs[0] for row in edit.added if flow.kind(row) in flow.BRANCHES}
    for row in (row for row in edit.removed if flow.kind(row) in flow.BRANCHES):
        name = row.inputs[0]
        if values[name].content or (name in chosen and name not in conditions):  # the same on every input
            continue
        watcher = reference.watching([name])
        taken: dict[bool, Sample] = {}
        for sample in (each for each in samples if not each.feedback):
            with suppress(RunError):
                value = np.asarray(watcher.run(sample)[name])
                taken.setdefault(
                    bool(value.all()),
                    replace(sample, injected={name: np.asarray(value == 0, value.dtype)}),
                )
            if len(taken) == 2:
                break
        if len(taken) == 1:
            [(is_true, forced)] = taken.items()
            what = f"the {'else' if is_true else 'then'} branch of the {row.describe()}"
            forced = replace(forced, label=f"{forced.label}, sent into {what}", role="extreme")
            can_force = name in computed and edit.pairs.get(name) in conditions
            yield Untaken(
                row,
                forced if can_force else None,
                Gap(what, f"give --inputs on which {name!r} is {not is_true}"),
            )


def nested_branches(edit: Edit) -> Iterator[Gap]:
    """Name the changed nodes that branch again inside, where a probe cannot see which way they go."""
    for row in edit.added:
        if any(flow.kind(inner) in flow.BRANCHES for inner in flatten(row.body)):
            yield Gap(
                f"both sides, for certain, of the branches inside the {row.describe()}",
                "give --inputs for each",
            )
