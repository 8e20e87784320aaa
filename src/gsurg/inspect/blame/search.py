"""Chooses the parts to measure, since each measurement runs the model.

It measures the top modules, and follows the worst one down to a single node. Then it does the same from the worst
part that is still unopened, until all are measured or its runs are used up.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from gsurg.inspect.blame.effect import Blame, Effect
from gsurg.inspect.blame.hybrid import Hybrid, Unmeasurable
from gsurg.inspect.diff.tracing import OnProgress
from gsurg.inspect.scopes import shared_path
from gsurg.inspect.text import counted
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.verify.metrics import EXACT_SNR

_T = TypeVar("_T")
_SMALL_MODEL_BYTES, _RUNS_SMALL, _RUNS_LARGE = 20_000_000, 160, 40
"""After this many measurements no further part is opened. A small model loads and runs fast, and so gets more."""
_MOST_MODULES, _CHUNKS = 12, 3
"""More modules than this, and nodes that lie in none, are first measured in this many chunks of neighbours."""


@dataclass(eq=False)
class _Part:
    nodes: Sequence[Row]
    modules: Sequence[str] = ()
    """The modules whose changed nodes are exactly these."""
    effect: Effect | None = None

    def rank(self) -> tuple[bool, float, float]:
        """Sort the worst first. A part that could not be measured comes last, since its own parts may still run."""
        return self.effect.rank() if self.effect else (True, 0.0, float("inf"))


def search(
    hybrid: Hybrid, sample: str, model_bytes: int, progress: OnProgress, so_far: Callable[[Blame], None]
) -> Blame:
    """`so_far` gets the findings each time that they have grown by a level."""
    nodes, end = hybrid.changed_nodes(), hybrid.unpaired_end()
    ends = [end] if end and end[1].snr < EXACT_SNR else []
    blame = Blame(sample, len(nodes) + len(ends), nodes=ends)
    runs, most = 0, _RUNS_SMALL if model_bytes < _SMALL_MODEL_BYTES else _RUNS_LARGE

    def measure(part: _Part) -> None:
        nonlocal runs
        what = part.modules[0] if part.modules else counted(len(part.nodes), "node")
        progress(f"changing only {what}, on {sample}", min(runs / min(most, 2 * len(nodes)), 0.99))
        runs += 1
        with suppress(Unmeasurable):
            part.effect = hybrid.effect(part.nodes)
            blame.modules |= dict.fromkeys(part.modules, part.effect)
            if len(part.nodes) == 1:
                blame.nodes.append((part.nodes[0], part.effect))

    unopened: list[_Part] = []
    level = _by_module(nodes, 0)
    while level:
        for part in level:
            measure(part)
        so_far(blame)
        unopened += [part for part in level if len(part.nodes) > 1]
        worst = min(level, key=_Part.rank)
        if len(worst.nodes) == 1:
            if runs >= most or not unopened:
                break
            worst = min(unopened, key=_Part.rank)
        unopened.remove(worst)
        level = _by_module(worst.nodes, len(_shared_path(worst.nodes)))
    return blame


def _by_module(nodes: Sequence[Row], depth: int) -> list[_Part]:
    """Split nodes by their modules at this depth."""
    groups: dict[str, list[Row]] = {}
    for row in nodes:
        groups.setdefault("".join(_path(row)[depth : depth + 1]), []).append(row)
    loose, modules = groups.pop("", []), list(groups.values())
    if len(modules) > _MOST_MODULES:
        parts = [_Part([row for module in chunk for row in module]) for chunk in _in_chunks(modules)]
    else:
        parts = [_Part(module, _modules_of(module, depth)) for module in modules]
    return parts + [_Part(chunk) for chunk in _in_chunks(loose)]


def _modules_of(nodes: Sequence[Row], depth: int) -> list[str]:
    path = _shared_path(nodes)
    return [".".join(path[:end]) for end in range(depth + 1, len(path) + 1)]


def _in_chunks(items: Sequence[_T]) -> list[Sequence[_T]]:
    size = -(-len(items) // _CHUNKS) or 1
    return [items[start : start + size] for start in range(0, len(items), size)]


def _shared_path(nodes: Sequence[Row]) -> Sequence[str]:
    return shared_path(row.scope for row in nodes)


def _path(row: Row) -> list[str]:
    return row.scope.split(".") if row.scope else []
