"""Runs a model at several sizes, to see which axis of each value is time and what its other sizes are."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.surgery.errors import CheckError, InputError, RunError, suggest
from gsurg.surgery.graph.dims import Dims, is_named_like_time
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.graphs import RANDOM_OPS, name_of, op, reads
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.samples.family import Family

Shape = tuple[int, ...]
Series = tuple[int, ...]
"""One size, in each run."""
_LONGER = (3, 6)
"""How many times as long as the first the further clips are. Even a value of one frame then has several."""
TIME_RUNS = 1 + len(_LONGER)


class NoTime(CheckError):
    """The model has no axis that could be time."""


class Examples:
    """The first `TIME_RUNS` runs differ only in time. Each later one changes another dynamic dimension."""

    def __init__(self, observer: "Observer", time: Sequence[str], runs: Sequence[Arrays]) -> None:
        self.time, self._observer, self._runs = time, observer, runs
        self.constants, self.from_data = observer.constants, observer.from_data

    def shapes(self, value: ir.Value) -> list[Shape] | None:
        """Return the value's shape in each run, or None if it is no tensor of one rank."""
        shapes = [self._observer.shape(value, run) for run in self._runs]
        known = [shape for shape in shapes if shape is not None]
        return known if len(known) == len(shapes) and len(set(map(len, known))) == 1 else None

    def dims(self, value: ir.Value) -> list[Series]:
        return list(zip(*self.shapes(value) or (), strict=True))

    def time_axes(self, value: ir.Value) -> list[int]:
        return [axis for axis, sizes in enumerate(self.dims(value)) if len(set(sizes[:TIME_RUNS])) > 1]

    def dtype(self, value: ir.Value) -> np.dtype[Any]:
        known = self._observer.known[value].dtype
        return np.dtype(known.numpy() if known else self._runs[0][name_of(value)].dtype)

    def contents(self, value: ir.Value) -> list[Any] | None:
        """Return the value itself in each run, if it is a small constant, holds indices, or follows from sizes."""
        if (array := self._observer.known.small(value)) is not None:
            return [array] * len(self._runs)
        return [run[name_of(value)] for run in self._runs] if name_of(value) in self._runs[0] else None


class Observer:
    """Runs a model so that it gives the shape of every value, and the contents of those that hold sizes."""

    def __init__(self, program: Program) -> None:
        self._graph: ir.Graph = program.model.graph
        self.known = Analysis.of(program.model)
        self.constants = {v for v in self._graph.initializers.values() if not v.is_graph_input()}
        """The values that are the same on every run."""
        self.from_data = from_data = set(self._graph.inputs)
        """The values that depend on the contents of an input, and not only on its size."""
        for node in self._graph:
            if self.constants.issuperset(reads(node)) and op(node) not in RANDOM_OPS:
                self.constants.update(node.outputs)
            elif op(node) not in ("Shape", "Size") and not from_data.isdisjoint(reads(node)):
                from_data.update(node.outputs)

        copy = program.copy_model()
        builder, whole = Builder(copy.graph), []
        self._shape_of: dict[ir.Value, str] = {}
        for node, twin in zip(self._graph, list(copy.graph), strict=True):
            for value, own in zip(node.outputs, twin.outputs, strict=True):
                if not value.name or self.known[value].tensor is not None:
                    continue
                holds_sizes = value not in from_data and value not in self.constants
                if holds_sizes or self.known[value].dtype in (None, ir.DataType.INT32, ir.DataType.INT64):
                    whole.append(value.name)
                else:
                    self._shape_of[value] = name_of(builder.after(own).op("Shape", own))
        self._session = program.succeeded_by(copy).session(Probe(fetch=[*whole, *self._shape_of.values()]))

    def run(self, feeds: Arrays) -> Arrays:
        defaults = {
            name_of(v): v.const_value.numpy() for v in self._graph.inputs if v.const_value is not None
        }
        return defaults | feeds | self._session(feeds)

    def shape(self, value: ir.Value, run: Arrays) -> Shape | None:
        if (tensor := self.known[value].tensor) is not None:
            return tuple(tensor.shape.numpy())
        if value in self._shape_of:
            return tuple(run[self._shape_of[value]].tolist())
        array = run.get(name_of(value))
        return array.shape if isinstance(array, np.ndarray) else None

    def changed_output_sizes(self, *runs: Arrays) -> set[tuple[int, int]]:
        """Find the outputs and axes, each by its index, whose sizes differ between runs."""
        found = set()
        for index, value in enumerate(self._graph.outputs):
            dims = zip(*(self.shape(value, run) or () for run in runs), strict=False)
            found |= {(index, axis) for axis, sizes in enumerate(dims) if len(set(sizes)) > 1}
        return found


def observe(program: Program, family: Family, asked: Sequence[str]) -> Iterator[Examples]:
    """Yield examples for each choice of the time axis, the most likely first. `asked` leaves only one."""
    observer, free = Observer(program), [*family.lengths, *filter(None, [family.batch])]
    first = observer.run(family.first.sample.feeds)

    def longer(names: Sequence[str], factor: int) -> Arrays | None:
        """Run at a size that is no multiple of the first, if the model takes one."""
        # T, 3T + 1 and 6T + 3 never leave the same remainder, so padding to a multiple does not look fixed.
        for extra in (factor // 2, 0) if factor > 2 else (0,):
            with suppress(RunError):
                shapes = family.shapes({name: family.sizes[name] * factor + extra for name in names})
                return observer.run(family.fill(shapes, "noise", factor))
        return None

    alone = {name: longer([name], 2 if name == family.batch else _LONGER[0]) for name in free}
    moved = {name: run and observer.changed_output_sizes(first, run) for name, run in alone.items()}
    is_found = False
    for time in [_resolved(asked, family, program)] if asked else _likely_time(family, moved):
        is_tried = len(time) == 1 and time[0] in family.lengths
        runs = [alone[time[0]] if is_tried and n == _LONGER[0] else longer(time, n) for n in _LONGER]
        if all(runs):
            tied = family.sizes_with(dict.fromkeys(time, 0))
            others = [run for name, run in alone.items() if tied[name]]
            is_found = True
            yield Examples(observer, time, [run for run in (first, *runs, *others) if run])
    if not is_found:
        shapes = family.shapes({}).items()
        places = [(size, f"{name}[{axis}]") for name, shape in shapes for axis, size in enumerate(shape)]
        raise NoTime(
            "the model runs at one length only, so it has no time axis to stream along. Export it with a dynamic "
            f"length, or free that axis first, as in --pass 'set-shape:{max(places, default=(0, 'x[2]'))[1]}=T'."
        )


def _likely_time(family: Family, moved: Mapping[str, Any]) -> list[list[str]]:
    """List sets of dimensions that may be time. `moved` has the output sizes that each changes, or None."""
    ranked = sorted(family.lengths, key=is_named_like_time)[::-1]
    # Inputs at different rates fail when one alone is made longer.
    bound = [name for name in ranked if moved.get(name) is None]
    choices = []
    for name in (name for name in ranked if moved.get(name)):
        alike = [other for other in ranked if moved.get(other) and moved[other] & moved[name]]
        choices += [alike + bound, alike]
    choices += [bound, ranked, [family.batch] if family.batch else []]
    return [list(each) for each in dict.fromkeys(map(tuple, choices)) if each]


def _resolved(asked: Sequence[str], family: Family, program: Program) -> list[str]:
    """Turn dimensions that are named as `T` or as `x[2]` into the family's names."""
    declared, names = Dims(program.signature().inputs), []
    for text in asked:
        places = [(port.name, axis) for port, axis in declared.places.get(text, ())]
        if not places and (found := re.fullmatch(r"(.+)\[(-?\d+)\]", text)) and found[1] in declared.shapes:
            rank, axis = len(declared.shapes[found[1]]), int(found[2])
            places = [(found[1], axis % rank)] if -rank <= axis < rank else []
        if not places:
            raise InputError(f"stream: axis={text} is no axis of an input. {suggest(text, declared.places)}")
        own = family.plan.dims.places.items()
        if not (free := [name for name, each in own if any((port.name, at) in places for port, at in each)]):
            raise NoTime(
                f"the axis {text} has a fixed size. Free it first, with --pass 'set-shape:{text}=T'."
            )
        names += free
    return names
