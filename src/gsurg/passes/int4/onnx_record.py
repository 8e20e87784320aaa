"""Records what each matrix is given, by running an ONNX model one stretch at a time.

Only the values that later stretches still need are kept. Each sample runs twice: with the original weights,
and with those that are quantized so far.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.quantization.gptq import Moments
from gsurg.passes._shared.quantization.grid import Floats
from gsurg.passes._shared.quantization.matrix import Matrix, Results
from gsurg.passes.int4.onnx_find import Use
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.graphs import attribute, name_of
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Probe

_Tap = tuple[ir.Value, bool]
"""A product's left operand, and whether it is read transposed."""


def record(
    program: Program, uses: Mapping[Matrix, Sequence[Use]], feeds: Sequence[Arrays], done: Results
) -> Iterator[tuple[Matrix, Moments]]:
    """Leaves out embedding tables, whose rows must stay as they are, and matrices inside subgraphs."""
    graph = program.model.graph
    groups: dict[frozenset[_Tap], list[Matrix]] = {}
    for matrix, its in uses.items():
        if all(use.node.graph is graph and not use.is_lookup for use in its):
            groups.setdefault(frozenset(map(_tap, its)), []).append(matrix)
    place = {node: index for index, node in enumerate(graph)}
    taps = sorted(
        set().union(*groups), key=lambda tap: (place.get(tap[0].producer(), -1), name_of(tap[0]), tap[1])
    )

    walk = _Walk(program, [value for value, _ in taps], feeds, uses, done)
    open_sums: dict[frozenset[_Tap], Moments] = {}
    seen: set[_Tap] = set()
    for tap in taps:
        seen.add(tap)
        waiting = [group for group in groups if tap in group]
        for exact, drifted in walk.advance_to(tap[0]):
            pair = [_rows(array, transposed=tap[1]) for array in (exact, drifted)]
            for group in waiting:
                if group not in open_sums:
                    open_sums[group] = Moments(groups[group][0].shape[1])
                open_sums[group].add(*pair)
        for group in waiting:
            if group <= seen:
                moments = open_sums.pop(group)
                yield from ((matrix, moments) for matrix in groups[group])


def _tap(use: Use) -> _Tap:
    assert use.node.inputs[0] is not None
    return use.node.inputs[0], bool(attribute(use.node, "transA"))


def _rows(array: Any, *, transposed: bool) -> Floats:
    array = array.T if transposed else array
    return np.asarray(array, np.float32).reshape(-1, array.shape[-1])


class _Walk:
    def __init__(
        self,
        program: Program,
        targets: Sequence[ir.Value],
        feeds: Sequence[Arrays],
        uses: Mapping[Matrix, Sequence[Use]],
        done: Results,
    ) -> None:
        self._program, self._feeds, self._done, self._targets = program, feeds, done, list(targets)
        self._weights = {
            use.node: (matrix, use) for matrix, its in uses.items() for use in its if not use.is_lookup
        }
        self._ahead = _varying(program.model.graph) & graphs.ancestors(targets)
        """The nodes that have yet to run. Those that compute constants run again wherever they are needed."""
        self._live: set[ir.Value] = set()
        self._streams: list[tuple[Arrays, Arrays]] = [({}, {}) for _ in feeds]

    def advance_to(self, target: ir.Value) -> Iterator[tuple[Any, Any]]:
        """The target on each sample, exact and drifted."""
        self._targets.remove(target)
        name = name_of(target)
        if target in self._live or name in self._feeds[0]:
            for feeds, streams in zip(self._feeds, self._streams, strict=True):
                exact, drifted = ((feeds | stream)[name] for stream in streams)
                yield exact, drifted
            return

        stretch = graphs.ancestors([target], stop=self._live) & self._ahead
        self._ahead -= stretch
        needed = {*self._targets, *(value for node in self._ahead for value in graphs.reads(node))}
        made = [value for node in stretch for value in node.outputs if value in needed]
        self._live = (self._live & needed) | set(made)
        kept = {name_of(value) for value in self._live}

        weights = self._both_weights(stretch)
        fetch = list(dict.fromkeys([name, *map(name_of, made)]))
        run = self._program.session(Probe(fetch, self._streams[0][0] | weights[0]))
        for feeds, streams in zip(self._feeds, self._streams, strict=True):
            exact, drifted = (run(feeds | stream | own) for stream, own in zip(streams, weights, strict=True))
            yield exact[name], drifted[name]
            for stream, results in zip(streams, (exact, drifted), strict=True):
                stream.update(results)
                for spent in stream.keys() - kept:
                    del stream[spent]

    def _both_weights(self, stretch: set[ir.Node]) -> tuple[Arrays, Arrays]:
        both: tuple[Arrays, Arrays] = {}, {}
        for matrix, use in (self._weights[node] for node in stretch if node in self._weights):
            if matrix in self._done:
                for feeds, weights in zip(both, (matrix.load(), self._done[matrix].restore()), strict=True):
                    oriented = weights.T if use.transposed else weights
                    feeds[name_of(use.node.inputs[1])] = np.ascontiguousarray(oriented, use.dtype.numpy())
        return both


def _varying(graph: ir.Graph) -> set[ir.Node]:
    found: set[ir.Node] = set()
    for node in graph:
        if any(value.is_graph_input() or value.producer() in found for value in graphs.reads(node)):
            found.add(node)
    return found
