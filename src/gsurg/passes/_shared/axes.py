"""Relates shapes that differ only in axes of size 1."""

from collections.abc import Sequence


def added_ones(longer: Sequence[object], shorter: Sequence[object]) -> list[int] | None:
    """Return the axes of size 1 whose removal turns `longer` into `shorter`, or None if there are none such."""
    axes, matched = [], 0
    for axis, size in enumerate(longer):
        if matched < len(shorter) and size == shorter[matched]:
            matched += 1
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return axes if matched == len(shorter) else None
