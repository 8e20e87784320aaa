"""What differs between two graphs, and which of their values stand for the same thing."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from gsurg.surgery.graph.lineage import Row


@dataclass(frozen=True)
class Edit:
    removed: Sequence[Row]
    added: Sequence[Row]
    pairs: Mapping[str, str]
    """For each value that both graphs compute: its name in the first, and in the second."""

    @classmethod
    def between(
        cls, before: Sequence[Row], after: Sequence[Row], pairs: Mapping[str, str] | None = None
    ) -> "Edit":
        """Compare two graphs, starting from the given pairs or else from equal names.

        A node that only has new names is no change, and its outputs are paired too.
        """
        old, new = ({name for row in rows for name in row.outputs if name} for rows in (before, after))
        known = {name: name for name in old & new} if pairs is None else dict(pairs)
        renamed_inputs = {a: b for a, b in known.items() if a not in old}
        known = {a: b for a, b in known.items() if a in old and b in new}
        taken = set(known.values())
        alike: dict[Hashable, list[Row]] = {}
        for row in after:
            alike.setdefault(_work(row, row.inputs), []).append(row)

        removed, kept = [], set()
        for row in before:
            inputs = [
                known.get(name) if name in old else renamed_inputs.get(name, name) for name in row.inputs
            ]
            twins = alike.get(_work(row, inputs), [])
            twin = next((each for each in twins if _may_pair(row, each, known, taken)), None)
            if twin is None:
                removed.append(row)
                continue
            twins.remove(twin)
            kept.add(twin)
            known.update((a, b) for a, b in zip(row.outputs, twin.outputs, strict=True) if a and b)
            taken.update(twin.outputs)
        return cls(removed, [row for row in after if row not in kept], known)


def _work(row: Row, inputs: Sequence[str | None]) -> Hashable:
    operands = tuple(row.constants.get(own, name) for own, name in zip(row.inputs, inputs, strict=True))
    return row.op, repr(row.attributes), operands, len(row.outputs), tuple(inner.key() for inner in row.body)


def _may_pair(row: Row, twin: Row, known: Mapping[str, str], taken: set[str]) -> bool:
    names = zip(row.outputs, twin.outputs, strict=True)
    return all(known[a] == b if a in known else not b or b not in taken for a, b in names)
