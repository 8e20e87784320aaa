"""Refuses an ONNX model that is far beyond any real one, before work on it takes hours or all memory."""

import math
import os
from collections.abc import Iterable

import onnx

from gsurg.surgery.errors import InputError
from gsurg.surgery.formats.onnx.skeleton import proto_subgraphs

MOST_NODES = 1_000_000  # far above real exports, and a few kilobytes of functions can expand to billions
DEEPEST = 24  # protobuf refuses 100 levels of messages, and each subgraph takes three
MOST_DENSE_ELEMENTS = 1 << 30  # 4 GB of float32
LOOP_SECONDS, WHOLE_MB = "GSURG_LOOP_SECONDS", "GSURG_WHOLE_MB"


def check(model: onnx.ModelProto, label: str) -> None:
    """Refuse a model that is too large or too deep. A function's nodes count once for each call of it."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    known: dict[tuple[str, str, str], tuple[int, int]] = {}
    too_deep = InputError(
        f"{label} nests subgraphs or functions more than {DEEPEST} deep, or has a function that calls itself. "
        "Export it again with less control flow."
    )

    def measure(nodes: Iterable[onnx.NodeProto], depth: int) -> tuple[int, int]:
        """Return the number of nodes at all levels, and how many levels lie below these nodes."""
        if depth > DEEPEST:
            raise too_deep
        count = levels = 0
        for node in nodes:
            inside = [measure(graph.node, depth + 1) for graph in proto_subgraphs(node)]
            if functions and (key := (node.domain, node.op_type, node.overload)) in functions:
                known[key] = known.get(key) or measure(functions[key].node, depth + 1)
                inside.append(known[key])
            count += 1 + sum(inner for inner, _ in inside)
            levels = max([levels, *(below + 1 for _, below in inside)])
        return count, levels

    count = len(model.graph.node)
    count, levels = (count, 0) if count > MOST_NODES else measure(model.graph.node, 0)
    if levels > DEEPEST:
        raise too_deep
    if count > MOST_NODES:
        raise InputError(
            f"{label} has {count:,} nodes, and gsurg takes {MOST_NODES:,}. If a loop was unrolled, export it as a loop."
        )
    for sparse in model.graph.sparse_initializer:
        if math.prod(sparse.dims) > MOST_DENSE_ELEMENTS:
            raise InputError(
                f"{label}: the sparse weight {sparse.values.name!r} has {math.prod(sparse.dims):,} elements, and gsurg "
                f"makes at most {MOST_DENSE_ELEMENTS:,} dense. Store it as a dense weight in a data file."
            )


def whole_bytes() -> int:
    """Return the size of the largest model that a check loads all at once."""
    chosen = os.environ.get(WHOLE_MB, "")
    return (int(chosen[:9]) if chosen.isdecimal() else 1000) * 1_000_000


def loop_seconds(model_bytes: int) -> float:
    """Return how long one run of a model may take if it has a Loop, the one operator that need not end."""
    chosen = os.environ.get(LOOP_SECONDS, "")
    return min(int(chosen[:9]), 1e6) if chosen.isdecimal() else 20 + model_bytes / 1e6
