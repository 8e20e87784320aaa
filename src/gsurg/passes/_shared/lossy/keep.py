"""The `keep=` option: operators, nodes and module paths that a pass leaves alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gsurg.surgery.errors import InputError, suggest

KEPT = "keep= names it"


@dataclass(frozen=True)
class Label:
    """The three ways in which a user can name a node."""

    name: str
    operator: str
    scope: str


def select(patterns: Sequence[str] | None, nodes: Sequence[Label], option: str = "keep") -> set[Label]:
    """Find the nodes that the patterns name. A pattern that names none is an error, as it is likely misspelt."""
    names = {node: list(_names(node)) for node in nodes} if patterns else {}
    chosen: set[Label] = set()
    for pattern in patterns or ():
        found = {n for n in nodes if any(name == pattern or fnmatchcase(name, pattern) for name in names[n])}
        if not found:
            known = dict.fromkeys(name for each in names.values() for name in each if name)
            raise InputError(
                f"{option}={pattern} names no operator, node or module. {suggest(pattern, known)}"
            )
        chosen |= found
    return chosen


def _names(node: Label) -> Iterable[str]:
    yield from (node.operator, node.operator.rpartition("::")[2], node.name)
    path = node.scope.split(".")
    yield from (".".join(path[:end]) for end in range(1, len(path) + 1))
