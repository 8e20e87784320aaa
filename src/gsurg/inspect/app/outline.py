"""The tree that the node list shows: modules, repeated layers, changes and subgraphs."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal

from gsurg.inspect.blame.effect import Effect
from gsurg.inspect.costs import bytes_by_node
from gsurg.inspect.diff.changes import Item, Kind
from gsurg.inspect.diff.drift import Drift
from gsurg.inspect.diff.sketch import Sketch
from gsurg.inspect.findings import A, B, Findings
from gsurg.inspect.snapshot import first_output
from gsurg.surgery.graph.lineage import Row

Role = Literal["module", "repeat", "run", "node", "output"]
"""A repeat holds numbered modules that are alike, and a run holds consecutive nodes or outputs."""
_OPEN_LINES, _LONGEST_RUN = 40, 12
"""The tree opens to about a screen, and a run of loose nodes is folded if it would fill half a small one."""
_MOST_LOOSE_OUTPUTS = 3
"""More are folded, or a KV cache would fill the screen."""
_NUMBERED = re.compile(r"(\D*)\d+")
_SEVERITY = {"agrees": 0, "inherits": 1, "introduces": 2}


@dataclass(eq=False)
class TreeEntry:
    label: str
    role: Role
    item: Item | None = None
    module: str = ""
    """The path of the module, if this node is all that the module holds."""
    path: str = ""
    """A module's full path."""
    children: list["TreeEntry"] = field(default_factory=list)
    parent: "TreeEntry | None" = None
    is_open: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    """The items in this entry, by kind."""
    drift: Drift | None = None
    sketch: Sketch | None = None
    """For a module, `drift` and `sketch` are the worst among its nodes."""
    effect: Effect | None = None
    """What its change alone does to the output, if that was measured."""
    time_share: float = 0.0
    bytes: int = 0
    overflows: bool = False
    is_part: bool = False
    """Whether this is one node of a larger change, which is its parent."""

    @property
    def is_group(self) -> bool:
        return self.role not in ("node", "output")

    @property
    def key(self) -> tuple[str, ...]:
        """Identifies the entry across trees, so that folds and the cursor survive a change of stage."""
        if self.item is not None:
            return "part" if self.is_part else self.role, first_output(self.item.row)
        return (*(self.parent.key if self.parent else ()), self.label)

    def ancestors(self) -> Iterator["TreeEntry"]:
        entry = self.parent
        while entry is not None:
            yield entry
            entry = entry.parent

    def walk(self) -> Iterator["TreeEntry"]:
        for child in self.children:
            yield child
            yield from child.walk()


class NodeOutline:
    def __init__(self, findings: Findings, *, by_blame: bool = False) -> None:
        """`by_blame` sorts each level by effect on the output, in place of the graph's order."""
        self.findings, self.by_blame = findings, by_blame
        self._bytes = bytes_by_node(findings.b.rows)
        blamed = findings.blame.nodes if findings.blame else ()
        self._effects = {first_output(row): effect for row, effect in blamed}
        self.root = TreeEntry("", "module", is_open=True)
        self.root.children = [*([] if by_blame else self._outputs()), *self._grouped(findings.items, 0)]
        self._sum_up(self.root)
        if not by_blame or len(self.root.children) == 1:
            _open_first_levels(self.root)

        self.entries = list(self.root.walk())
        self.producers: tuple[dict[str, TreeEntry], dict[str, TreeEntry]] = {}, {}
        self.readers: tuple[dict[str, list[TreeEntry]], dict[str, list[TreeEntry]]] = {}, {}
        """Both are pairs: by the value's name in A, and in B."""
        for entry in self.entries:
            for side, rows in enumerate((entry.item.old, entry.item.new) if entry.item else ()):
                for row in rows:
                    self.producers[side].update((name, entry) for name in row.outputs if name)
                    for name in row.inputs if len(rows) == 1 else ():
                        self.readers[side].setdefault(name, []).append(entry)

    def lines(self, wanted: Callable[[TreeEntry], bool] | None) -> list[tuple[TreeEntry, int]]:
        """List the visible entries with their depths. A filter keeps its matches and their ancestors."""
        kept = self._kept(wanted) if wanted else None
        found: list[tuple[TreeEntry, int]] = []

        def add(entry: TreeEntry, depth: int) -> None:
            for child in entry.children:
                if kept is None or child in kept:
                    found.append((child, depth))
                    if child.is_open:
                        add(child, depth + 1)

        add(self.root, 0)
        return found

    def reveal(self, entries: Iterable[TreeEntry]) -> None:
        for entry in entries:
            for above in entry.ancestors():
                above.is_open = True

    def _kept(self, wanted: Callable[[TreeEntry], bool]) -> set[TreeEntry]:
        kept: set[TreeEntry] = set()
        for entry in reversed(self.entries):
            if entry in kept or (not entry.is_group and wanted(entry)):
                kept.update((entry, entry.parent or entry))
        return kept

    def _outputs(self) -> list[TreeEntry]:
        numerics, findings = self.findings.numerics, self.findings
        if findings.a is None or numerics is None or not numerics.outputs:
            names = dict.fromkeys([*findings.b.outputs, *(numerics.audio if numerics else ())])
            outputs = [TreeEntry(name, "output", sketch=findings.sketches(B).get(name)) for name in names]
        else:
            outputs = []
            for each in numerics.outputs:
                name = findings.matching.to_b.get(each.value, each.value)
                drift, sketch = Drift(each.value, name, each, None), findings.sketches(B).get(name)
                outputs.append(TreeEntry(each.value, "output", drift=drift, sketch=sketch))
        return (
            [TreeEntry("outputs", "run", children=outputs)] if len(outputs) > _MOST_LOOSE_OUTPUTS else outputs
        )

    def _grouped(self, items: Sequence[Item], depth: int) -> list[TreeEntry]:
        """Group items by their module at this depth. A module takes the place of its first node."""
        slots: dict[str | Item, list[Item]] = {}
        for item in items:
            path = item.scope.split(".") if item.scope else []
            slots.setdefault(path[depth] if depth < len(path) else item, []).append(item)
        entries = []
        for slot, inside in slots.items():
            if isinstance(slot, Item):
                entries.append(self._node(slot, depth))
                continue
            children = self._grouped(inside, depth + 1)
            module = ".".join(inside[0].scope.split(".")[: depth + 1])
            effect = self.findings.blame.modules.get(module) if self.findings.blame else None
            if len(children) > 1:
                entries.append(TreeEntry(slot, "module", path=module, children=children, effect=effect))
            elif children[0].item is None:
                label = f"{slot}.{children[0].label}"
                entries.append(replace(children[0], label=label, effect=effect or children[0].effect))
            else:
                entries.append(replace(children[0], module=f"{slot}.{children[0].module}".rstrip(".")))
        ranks = {entry: entry.effect.rank() for entry in entries if entry.effect and self.by_blame}
        others = [entry for entry in entries if entry not in ranks]
        if ranks or not all(entry.item for entry in entries):
            others = _with_runs_folded(others)
        return [*sorted(ranks, key=ranks.__getitem__), *_with_repeats_folded(others)]

    def _node(self, item: Item, depth: int) -> TreeEntry:
        entry = TreeEntry(item.summary(), "node", item)
        if max(len(item.old), len(item.new)) > 1:
            parts: list[tuple[list[Row], list[Row], Kind]] = [([row], [], "removed") for row in item.old]
            parts += [([], [row], "added") for row in item.new]
            entry.children = [self._node(Item(*part, item.causes), depth) for part in parts]
            for child in entry.children:
                child.is_part = True
        entry.children += self._grouped(item.body, depth)

        findings = self.findings
        side = B if item.new else A
        names = [name for row in item.new or item.old for name in row.outputs]
        entry.drift = _worst(findings.drifts.get(name) for name in names if side == B)
        shown = entry.drift.b if entry.drift else first_output(item.row)
        entry.sketch = findings.sketches(side).get(shown)
        entry.overflows = side == B and any(map(findings.overflows, names))
        entry.counts[item.kind] = 1
        effects = filter(None, (self._effects.get(first_output(row)) for row in item.old))
        entry.effect = min(effects, key=Effect.rank, default=None)
        entry.time_share = sum(findings.time_shares.get(first_output(row), 0.0) for row in item.new)
        entry.bytes = sum(self._bytes[row] for row in item.new)
        return entry

    def _sum_up(self, entry: TreeEntry) -> None:
        for child in entry.children:
            child.parent = entry
            self._sum_up(child)
        if entry.is_group:
            for child in entry.children:
                entry.counts.update(child.counts)
            entry.drift = _worst(child.drift for child in entry.children)
            floats = (child.sketch for child in entry.children if child.sketch and child.sketch.is_float)
            entry.sketch = max(floats, key=lambda each: each.peak, default=None)
            entry.overflows = any(child.overflows for child in entry.children)
            entry.time_share = sum(child.time_share for child in entry.children)
            entry.bytes = sum(child.bytes for child in entry.children)


def _worst(drifts: Iterable[Drift | None]) -> Drift | None:
    return max(filter(None, drifts), key=lambda each: (_SEVERITY[each.kind], -each.total.snr), default=None)


def _with_runs_folded(entries: list[TreeEntry]) -> list[TreeEntry]:
    """Fold each long run of nodes that belong to no module, which would push the modules off the screen."""
    folded = []
    for is_loose, group in groupby(entries, key=lambda entry: bool(entry.item and not entry.module)):
        run = list(group)
        ends = (each.item.row.op for each in (run[0], run[-1]) if each.item)
        is_long = is_loose and len(run) > _LONGEST_RUN
        folded += [TreeEntry(" to ".join(ends), "run", children=run)] if is_long else run
    return folded


def _with_repeats_folded(entries: list[TreeEntry]) -> list[TreeEntry]:
    """Fold consecutive numbered modules with the same parts, such as layers, into one entry."""

    def pattern(entry: TreeEntry) -> object:
        numbered = _NUMBERED.fullmatch(entry.label) if entry.role == "module" else None
        parts = frozenset(
            child.module or child.label for child in entry.children if child.module or not child.item
        )
        return (numbered[1], parts or frozenset(c.label for c in entry.children)) if numbered else entry

    folded = []
    for _, group in groupby(entries, key=pattern):
        alike = list(group)
        label = f"{alike[0].label} to {alike[-1].label}"
        folded.append(TreeEntry(label, "repeat", children=alike) if len(alike) > 1 else alike[0])
    return folded


def _open_first_levels(root: TreeEntry) -> None:
    """Unfold as many levels of modules as fill about a screen."""
    level, lines = root.children, len(root.children)
    while modules := [entry for entry in level if entry.role == "module"]:
        level = [child for entry in modules for child in entry.children]
        if lines + len(level) > _OPEN_LINES and len(modules) > 1:
            return
        lines += len(level)
        for entry in modules:
            entry.is_open = True
