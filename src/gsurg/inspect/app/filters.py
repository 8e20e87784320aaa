"""The filter that narrows the node list."""

from dataclasses import dataclass

from gsurg.inspect.app.outline import TreeEntry


@dataclass(frozen=True)
class Filter:
    query: str = ""
    """Words that must all occur. `op:Conv` matches exactly that operator."""
    changed: bool = False
    diverged: bool = False

    def __bool__(self) -> bool:
        return bool(self.query.strip()) or self.changed or self.diverged

    def __call__(self, entry: TreeEntry) -> bool:
        if self.changed and (entry.item is None or entry.item.kind == "same"):
            return False
        if self.diverged and not (entry.overflows or (entry.drift and entry.drift.kind != "agrees")):
            return False
        return all(_occurs(word, entry) for word in self.query.lower().split())

    def describe(self) -> str:
        parts = {f"/{self.query}": self.query, "changed": self.changed, "diverged": self.diverged}
        return ", ".join(part for part, is_set in parts.items() if is_set)


def _occurs(word: str, entry: TreeEntry) -> bool:
    if entry.item is None:
        return word in entry.label.lower()
    rows = (*entry.item.new, *entry.item.old)
    if word.startswith("op:"):
        return any(word[3:] in ("", row.op.lower(), row.op.lower().rpartition("::")[2]) for row in rows)
    texts = (text for row in rows for text in (row.op, row.name, row.scope, *row.outputs, *row.constants))
    return any(word in text.lower() for text in (*texts, *entry.item.causes))
