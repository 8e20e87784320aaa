"""Pairs the values of two graphs by their names and by the structure around them."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gsurg.inspect.snapshot import Snapshot
from gsurg.surgery.graph.lineage import Row

How = Literal["interface", "name", "structure", "numerics"]
_MOST_CONFLICTS = 0.1
"""Names are trusted while structure contradicts at most this share of them, as an optimizer may a few."""
_COPIES = frozenset({"Cast", "Identity", "_to_copy", "alias", "clone", "to"})
_Key = Callable[[Row, list[Hashable]], Hashable]


@dataclass
class Matching:
    """Pairs values of A with values of B, one to one."""

    to_a: dict[str, str] = field(default_factory=dict)
    to_b: dict[str, str] = field(default_factory=dict)
    how: dict[str, How] = field(default_factory=dict)
    """What each pair was matched by, under B's name."""

    def add(self, a: str, b: str, how: How) -> None:
        """Pair two values, unless either already has a partner."""
        if a and b and a not in self.to_b and b not in self.to_a:
            self.to_a[b], self.to_b[a], self.how[b] = a, b, how

    def drop(self, b: str) -> None:
        del self.to_b[self.to_a.pop(b)], self.how[b]

    def copy(self) -> "Matching":
        return Matching(dict(self.to_a), dict(self.to_b), dict(self.how))


def pair_ports(a: Sequence[str], b: Sequence[str]) -> dict[str, str]:
    """Map B's inputs or outputs to A's: by name, and the rest by position if both have as many left."""
    shared = set(a) & set(b)
    rest_a, rest_b = ([name for name in side if name not in shared] for side in (a, b))
    renamed = dict(zip(rest_b, rest_a, strict=True)) if len(rest_a) == len(rest_b) else {}
    return {name: renamed.get(name, name) for name in b if name in shared or name in renamed}


def match(a: Snapshot, b: Snapshot) -> Matching:
    """Pair the values of two stages. Names are trusted within a run, and else only if structure agrees."""
    ops_a, ops_b = _operators_by_value(a), _operators_by_value(b)
    shared = [name for name in ops_b if name in ops_a]
    matching = Matching()
    if a.record is None or b.record is None:
        may_be_cut = bool(shared) and _same_operators(ops_a, ops_b, shared)
        for ports_a, ports_b in ((a.inputs, b.inputs), (a.outputs, b.outputs)):
            # A port that lies inside the other model marks a cut, and was not renamed.
            is_cut = may_be_cut and any(
                name in ops_a and name in ops_b for name in ports_a.keys() ^ ports_b.keys()
            )
            for name_b, name_a in pair_ports(list(ports_a), list(ports_b)).items():
                if name_a == name_b or not (is_cut or (name_a in a.hosted) != (name_b in b.hosted)):
                    matching.add(name_a, name_b, "interface")
        if not _names_hold(a, b, matching, shared, ops_a, ops_b):
            shared = []
    for name in shared:
        matching.add(name, name, "name")
    follow_structure(a.rows, b.rows, matching)
    return matching


def _operators_by_value(snapshot: Snapshot) -> dict[str, str]:
    read = {name: "" for row in snapshot.rows for name in row.inputs if name and name not in row.constants}
    computed = {name: row.op for row in snapshot.rows for name in row.outputs if name}
    return dict.fromkeys(snapshot.inputs, "") | read | computed


def _same_operators(a: Mapping[str, str], b: Mapping[str, str], shared: Sequence[str]) -> bool:
    return 2 * sum(a[name] == b[name] or not (a[name] and b[name]) for name in shared) >= len(shared)


def _names_hold(
    a: Snapshot,
    b: Snapshot,
    ports: Matching,
    shared: Sequence[str],
    names_a: Mapping[str, str],
    names_b: Mapping[str, str],
) -> bool:
    """Check that equal names mean equal values. Between two exports, `add_7` may be different additions."""
    if a.level != b.level or a.level == "pte":
        return a.level != "pte" and b.level != "pte"
    inner = [name for name in shared if name not in ports.to_a]
    if all(_are_identical(*pair) for pair in zip(a.rows, b.rows, strict=False)):
        return True
    blind = ports.copy()
    follow_structure(a.rows, b.rows, blind, strict=True)
    found = [name for name in inner if name in blind.to_a]
    conflicts = sum(blind.to_a[name] != name for name in found)
    return conflicts <= _MOST_CONFLICTS * len(found) and _same_operators(names_a, names_b, inner)


def _are_identical(a: Row, b: Row) -> bool:
    return (a.op, a.inputs, a.outputs) == (b.op, b.inputs, b.outputs)


def follow_structure(a: Sequence[Row], b: Sequence[Row], matching: Matching, *, strict: bool = False) -> None:
    """Pair nodes that apply the same operation to paired values. Unless `strict`, pair near matches too."""
    if not strict:
        _by_unique_weights(a, b, matching)
    _StructureMatcher(a, b, matching, _KEYS[:1] if strict else _KEYS).run()
    # A pair of different operators is a guess. Keep it only if the two values have the same readers.
    ops_a = {name: row.op for row in a for name in row.outputs}
    confirmed = read_alike(a, b, matching)
    for row in b:
        for name in row.outputs:
            is_guess = matching.how.get(name) == "structure" and ops_a[matching.to_a[name]] != row.op
            if is_guess and name not in confirmed:
                matching.drop(name)


def read_alike(a: Sequence[Row], b: Sequence[Row], matching: Matching) -> set[str]:
    """Find B's values that are read by the same nodes as their partners, and so have the same role."""
    uses = {(row.op, row.outputs[0], *use) for row in a if row.outputs for use in enumerate(row.inputs)}
    return {
        name
        for row in b
        for place, name in enumerate(row.inputs)
        if row.outputs and (row.op, matching.to_a.get(row.outputs[0]), place, matching.to_a.get(name)) in uses
    }


def _by_unique_weights(a: Sequence[Row], b: Sequence[Row], matching: Matching) -> None:
    """Pair nodes by a weight that only they read, which resumes matching after a rewritten part."""

    def owners(rows: Sequence[Row]) -> dict[Hashable, Row]:
        found: dict[Hashable, list[Row]] = defaultdict(list)
        for row in rows:
            if any("=" not in content for content in row.constants.values()):
                found[row.op, *row.constants.values()].append(row)
        return {key: group[0] for key, group in found.items() if len(group) == 1}

    owners_a = owners(a)
    for key, row in owners(b).items():
        if key in owners_a:
            _pair(owners_a[key], row, matching)


def _pair(a: Row, b: Row, matching: Matching) -> None:
    for name_a, name_b in zip(a.outputs, b.outputs, strict=False):
        matching.add(name_a, name_b, "structure")


def _exactly(row: Row, inputs: list[Hashable]) -> Hashable:
    # The attributes of a node with subgraphs hold value names, which may differ.
    return row.op, "" if row.body else repr(row.attributes), *inputs


def _other_weights(row: Row, inputs: list[Hashable]) -> Hashable:
    shapes = (each.partition("]")[0] if isinstance(each, str) else each for each in inputs)
    return _exactly(row, list(shapes))


def _same_operator(row: Row, inputs: list[Hashable]) -> Hashable:
    return row.op, _same_inputs(row, inputs)


def _same_inputs(row: Row, inputs: list[Hashable]) -> Hashable:
    return frozenset(each for each in inputs if isinstance(each, int))


_KEYS: tuple[_Key, ...] = (_exactly, _other_weights, _same_operator, _same_inputs)


class _StructureMatcher:
    """Walks B in topological order, and makes every close match before any looser one.

    That way, a node whose weight changed cannot take the partner of its unchanged sibling.
    """

    def __init__(self, a: Sequence[Row], b: Sequence[Row], matching: Matching, keys: Sequence[_Key]) -> None:
        self._b, self._matching, self._keys = b, matching, keys
        self._numbers = _value_numbers(a)
        self._copied = {row.outputs[0]: row.inputs[0] for row in b if _is_copy(row)}
        self._candidates: list[dict[Hashable, deque[Row]]] = [defaultdict(deque) for _ in keys]
        for row in a:
            if not any(name in matching.to_b for name in row.outputs):
                inputs = list(self._describe(row, self._numbers.get))
                for key, candidates in zip(keys, self._candidates, strict=True):
                    candidates[key(row, inputs)].append(row)

    def run(self) -> None:
        producers = {name: index for index, row in enumerate(self._b) for name in row.outputs if name}
        needs = [{producers[name] for name in row.inputs if name in producers} for row in self._b]
        readers = defaultdict(list)
        for index, needed in enumerate(needs):
            for producer in needed:
                readers[producer].append(index)
        queue = [(0, index) for index, needed in enumerate(needs) if not needed]
        while queue:
            level, index = heapq.heappop(queue)
            if not self._try(self._b[index], level) and level + 1 < len(self._keys):
                heapq.heappush(queue, (level + 1, index))
                continue
            for reader in readers[index]:
                needs[reader].discard(index)
                if not needs[reader]:
                    heapq.heappush(queue, (0, reader))

    def _try(self, row: Row, level: int) -> bool:
        """Try to pair a node by one key. Return False if a looser key should be tried."""
        matching = self._matching
        if any(name in matching.to_a for name in row.outputs):
            return True
        inputs = list(self._describe(row, self._number_in_a))
        if None in inputs:
            return True
        candidates = self._candidates[level].get(self._keys[level](row, inputs), deque())
        while candidates and any(name in matching.to_b for name in candidates[0].outputs):
            candidates.popleft()
        is_ambiguous = len(candidates) > 1 or not _same_inputs(row, inputs)
        if not candidates or (self._keys[level] is _same_inputs and is_ambiguous):
            return False
        if candidates[0].op != row.op and (_is_copy(row) or _is_copy(candidates[0])):
            return False
        _pair(candidates.popleft(), row, matching)
        return True

    def _number_in_a(self, name: str) -> int | None:
        while name not in self._matching.to_a and name in self._copied:
            name = self._copied[name]
        return self._numbers.get(self._matching.to_a.get(name, ""))

    @staticmethod
    def _describe(row: Row, number_of: Callable[[str], int | None]) -> Iterator[Hashable]:
        """Describe each input: a constant by its content, and any other value by its value number."""
        for name in row.inputs:
            yield row.constants[name] if name in row.constants else number_of(name) if name else ""


def _is_copy(row: Row) -> bool:
    """Check for a cast or a copy. A change of precision adds many, so matching looks through them."""
    is_unary = len(row.inputs) == len(row.outputs) == 1 and not row.constants
    return row.op in _COPIES and is_unary and "" != row.inputs[0] != row.outputs[0]


def _value_numbers(rows: Sequence[Row]) -> dict[str, int]:
    """Give values that are computed in the same way one number, so that either can be a node's input."""
    numbers: dict[str, int] = {}
    known: dict[Hashable, int] = {}

    def number(key: Hashable) -> int:
        return known.setdefault(key, len(known))

    for row in rows:
        for name in row.inputs:
            if name and name not in row.constants and name not in numbers:
                numbers[name] = number(name)
        inputs: list[Hashable] = [row.constants.get(name, numbers.get(name)) for name in row.inputs]
        if _is_copy(row):
            numbers[row.outputs[0]] = numbers[row.inputs[0]]
            continue
        is_unique = bool(row.body) or "rand" in row.op.lower()
        key = id(row) if is_unique else _exactly(row, inputs)
        numbers |= {name: number((key, place)) for place, name in enumerate(row.outputs) if name}
    return numbers
