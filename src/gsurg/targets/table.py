"""Reads the files in `tables/`, which say what the runtimes that are not installed support."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any, Literal


@dataclass(frozen=True)
class Limit:
    """A condition that some operators' kernels put on a node, besides its type."""

    operators: list[str]
    attribute: str | None = None
    allowed: list[Any] = field(default_factory=list)
    """The values that the attribute, or each of its items, may have."""
    needs: list[list[str]] = field(default_factory=list)
    """The node must have all the attributes of one of these lists."""
    divisor: str | None = None
    """Instead of `allowed`: another attribute, of which `attribute` must be a multiple."""
    constant_inputs: list[int] = field(default_factory=list)
    absent_inputs: list[int] = field(default_factory=list)
    most_inputs: int | None = None
    most_outputs: int | None = None
    most_axes: int | None = None
    when: str | None = None
    """Instead of the fields above: the name of a condition in `conditions`, with the `reason` to give."""
    reason: str = ""
    fix: str | None = None
    entries: Literal["default", "native", "both"] = "default"
    """For onnxruntime-web: the entry points that have this limit. `native` is `onnxruntime-web/webgpu`."""


@dataclass(frozen=True)
class Table:
    name: str
    version: str
    source: str
    opsets: list[int]
    ir_version: int | None = None
    most_bytes: int | None = None
    types: dict[str, list[str]] = field(default_factory=dict)
    """For each supported operator, the types that its data may have. An empty list sets no limit."""
    newest: dict[str, int] = field(default_factory=dict)
    """For an operator, the last version that has a kernel."""
    lacking_types: list[str] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)


@cache
def read(target: str) -> Table:
    file = resources.files(__package__) / "tables" / f"{target}.toml"
    document = tomllib.loads(file.read_text(encoding="utf-8"))
    groups, limits = document.pop("operators", []), document.pop("limits", [])
    types = {name: group.get("types", []) for group in groups for name in group["names"].split()}
    newest = {name: int(key) for key, names in document.pop("newest", {}).items() for name in names.split()}
    return Table(**document, types=types, newest=newest, limits=[Limit(**limit) for limit in limits])
