"""Finds the values through which all of an input's signal passes, at any level."""

from collections.abc import Callable, Collection, Sequence

from gsurg.surgery.graph.lineage import Row

_READS_ONLY_SIZES = ("Shape", "Size", "sym_size", "sym_numel", "_assert")


def cut_points(
    rows: Sequence[Row], source: str, outputs: Collection[str], ends: Callable[[Row], bool]
) -> list[str]:
    """List, in order, the values through which all of `source`'s signal passes, so that the graph can be cut there.

    The search stops at the first row that reads the signal and for which `ends` holds.
    """
    rows = [row for row in rows if not any(word in row.op for word in _READS_ONLY_SIZES)]
    last_read = {name: index for index, row in enumerate(rows) for name in row.inputs}
    last_read |= dict.fromkeys(outputs, len(rows))
    live, found = {source}, list[str]()
    for index, row in enumerate(rows):
        if live.isdisjoint(row.inputs):
            continue
        if ends(row):
            break
        live = {name for name in (*live, *row.outputs) if last_read.get(name, -1) > index}
        if len(live) == 1 and not live.isdisjoint(row.outputs):
            found += live
    return found
