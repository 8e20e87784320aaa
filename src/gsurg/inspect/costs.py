"""Where a model's bytes and its time go, node by node."""

import math
import re
from collections.abc import Sequence

from gsurg.surgery.graph.lineage import Row, flatten

_TENSOR = re.compile(r"[a-z]+(\d*)\w*\[([\d, ]*)\]")
"""How a row describes a constant, as in `float16[192, 80]`."""


def bytes_by_node(rows: Sequence[Row]) -> dict[Row, int]:
    """Count each constant at the first node that reads it. A node's subgraphs count with it, and by themselves."""
    seen: set[str] = set()
    own = {}
    for row in flatten(rows):
        inside = {name for inner in row.body for name in inner.inputs}
        new = row.constants.keys() - seen - inside
        own[row] = sum(_size(row.constants[name]) for name in new)
        seen |= new
    return {row: sum(own[each] for each in flatten([row])) for row in own}


def _size(description: str) -> int:
    if not (found := _TENSOR.match(description)):
        return 0
    return math.prod(map(int, re.findall(r"\d+", found[2]))) * int(found[1] or 8) // 8
