"""Pairs values by their content, and separates those that only share a name."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gsurg.inspect.diff.matching import Matching, follow_structure, read_alike
from gsurg.inspect.diff.sketch import Sketch
from gsurg.inspect.diff.tracing import Survey
from gsurg.surgery.graph.lineage import Row

_EQUAL, _SIMILAR = 70.0, 15.0
"""In dB. Equal is looser than rounding, since a sketch holds few elements. Similar lets 4-bit weights pass.
"""
_FEWEST_FOR_SIMILAR = 16
"""Values with fewer elements could be similar by chance."""
_CHUNK, _REACH = 512, 2048
"""A partner is sought only this far from a value's own place in the graph, which keeps the time linear."""
_SHORTLIST = 8
"""Candidates kept for each value, in case the best ones are taken."""


def refine(
    a: Sequence[Row],
    b: Sequence[Row],
    surveys: tuple[Survey, Survey],
    matching: Matching,
    *,
    trust_names: bool,
) -> Matching:
    """Correct a matching by content. A tool that fuses Conv and BatchNorm may keep the Conv's name."""
    sketches_a, sketches_b = (each.sketches for each in surveys)
    refined = matching.copy()
    trusted = read_alike(a, b, matching)
    trusted |= {
        name for name, how in matching.how.items() if how == "interface" or (how == "name" and trust_names)
    }
    doubted = {
        name_b: name_a
        for name_b, name_a in matching.to_a.items()
        if name_b not in trusted and _snr(sketches_a.get(name_a), sketches_b.get(name_b)) < _EQUAL
    }
    for name in doubted:
        refined.drop(name)

    ops = [{name: row.op for row in rows for name in row.outputs} for rows in (a, b)]
    # Pairs that were made by structure may rest on a neighbour that has now found a better partner.
    _by_content(surveys, ops, refined, _EQUAL)
    for name_b, name_a in doubted.items():
        if matching.how[name_b] == "name" and ops[0].get(name_a) == ops[1].get(name_b):
            refined.add(name_a, name_b, "name")
    follow_structure(a, b, refined, strict=True)
    _by_content(surveys, ops, refined, _SIMILAR)
    for name_b, name_a in doubted.items():
        if matching.how[name_b] == "name":
            refined.add(name_a, name_b, "name")
    follow_structure(a, b, refined)
    seen_a, seen_b = (set(each.seen) for each in surveys)
    for name_b, name_a in list(refined.to_a.items()):
        # torch's `max` gives a tuple, where ONNX has a node for each of its parts.
        is_unlike = name_a in seen_a and name_b in seen_b and (name_a in sketches_a) != (name_b in sketches_b)
        if is_unlike and refined.how[name_b] != "interface":
            refined.drop(name_b)
    return refined


def _snr(a: Sketch | None, b: Sketch | None) -> float:
    """Estimate the SNR between two sketches. It is infinite if one is missing, so that the pair is kept."""
    if a is None or b is None:
        return np.inf
    if np.prod(a.shape) != np.prod(b.shape):
        return -np.inf
    if np.array_equal(a.elements, b.elements, equal_nan=True):
        return np.inf
    with np.errstate(all="ignore"):
        ratio = np.sum(a.elements**2) / np.sum((a.elements - b.elements) ** 2)
        return float(np.nan_to_num(10 * np.log10(ratio), nan=-np.inf))


def _by_content(
    surveys: tuple[Survey, Survey], ops: Sequence[Mapping[str, str]], matching: Matching, least: float
) -> None:
    """Pair values that agree to `least` dB, closest first. Shape, operator and position break ties."""
    by_size_a, by_size_b = _by_size(surveys[0], least), _by_size(surveys[1], least)
    sketches_a, sketches_b = (each.sketches for each in surveys)
    place_a, place_b = ({name: i / len(each.seen) for i, name in enumerate(each.seen)} for each in surveys)
    ranked = []
    for size, names in by_size_b.items():
        free_a = [name for name in by_size_a.get(size, ()) if name not in matching.to_b]
        free_b = [name for name in names if name not in matching.to_a]
        for name_a, name_b, snr in _near(free_a, free_b, sketches_a, sketches_b, least):
            other_shape = sketches_a[name_a].shape != sketches_b[name_b].shape
            distance = abs(place_a[name_a] - place_b[name_b])
            rank = -round(min(snr, _EQUAL)), other_shape, ops[0][name_a] != ops[1][name_b], distance
            ranked.append((rank, name_a, name_b))
    for _, name_a, name_b in sorted(ranked):
        matching.add(name_a, name_b, "numerics")


def _by_size(survey: Survey, least: float) -> dict[int, list[str]]:
    """Group values by element count. Indices, masks and constant fills are left out, as many are equal."""
    found = defaultdict(list)
    fewest = 1 if least == _EQUAL else _FEWEST_FOR_SIMILAR
    for name in survey.seen:
        each = survey.sketches.get(name)
        if each is not None and each.is_float and each.elements.size >= fewest:
            is_telling = each.low < each.high or (each.elements.size == 1 and each.low % 1)
            if is_telling and np.abs(each.elements).max() <= each.peak:
                found[int(np.prod(each.shape))].append(name)
    return found


def _near(
    names_a: list[str], names_b: list[str], a: Mapping[str, Sketch], b: Mapping[str, Sketch], least: float
) -> Iterator[tuple[str, str, float]]:
    for start in range(0, len(names_b) if names_a else 0, _CHUNK):
        middle = start * len(names_a) // len(names_b)
        some_a, some_b = names_a[max(middle - _REACH, 0) : middle + _REACH], names_b[start : start + _CHUNK]
        left, right = np.stack([a[n].elements for n in some_a]), np.stack([b[n].elements for n in some_b])
        power = np.sum(left**2, axis=1)
        with np.errstate(all="ignore"):
            error = np.maximum(power + np.sum(right**2, axis=1)[:, None] - 2 * right @ left.T, 1e-14 * power)
            snr = np.nan_to_num(10 * np.log10(power / error), nan=-np.inf)
        for name_b, row in zip(some_b, snr, strict=True):
            for index in np.argsort(-row)[:_SHORTLIST]:
                if row[index] >= least:
                    yield some_a[index], name_b, float(row[index])
