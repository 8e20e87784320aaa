"""Runs a file on its target's own runtime, holds it to the same file on the CPU, and traces a fault to its node."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import numpy as np

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph import flow
from gsurg.surgery.graph.lineage import Row, flatten
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.onnxruntime import SHIPPED
from gsurg.surgery.runtimes.session import Runtime
from gsurg.surgery.samples.sample import Case, Sample
from gsurg.surgery.verify.decisions import HeldDecisions, is_tipped
from gsurg.surgery.verify.metrics import Comparison, compare, compare_outputs, usual_powers, worst
from gsurg.surgery.verify.subject import Subject
from gsurg.surgery.verify.tolerance import MARGIN, Tolerance
from gsurg.surgery.verify.verdict import BrokenPromise, Verdict, differs

_LOW_PRECISION_SNR = 20.0
"""For a file that computes in 16 bits or in integers. Each runtime rounds those in its own way."""
_ROUNDING_KINDS = ("quantizelinear", "matmulnbits", "dynamicquantize")
_MOST_PROBES = 24
"""Each step of a bisection loads the model anew. This many suffice unless the graph is very wide."""


class TargetCheck:
    def __init__(self, file: Program, runtime: Runtime, min_snr: float, *, traces: bool = True) -> None:
        """Without `traces`, a failure names no node, which spares many runs."""
        self._traces = traces
        self._reference, self._target = Subject(file), Subject(file, runtime=runtime)
        self._shipped, self._name = Subject(file, runtime=SHIPPED), runtime.name
        is_coarse = is_low_precision(file)
        self.tolerance = Tolerance(_LOW_PRECISION_SNR if is_coarse else min_snr)
        # A model that was calibrated on real input may amplify its coarse rounding on made-up noise.
        self._at_edges = Tolerance(_LOW_PRECISION_SNR - MARGIN) if is_coarse else self.tolerance
        self.verdict = Verdict()

    def run(self, samples: Sequence[Sample]) -> list[Arrays]:
        """Return the target's outputs on each sample. Raises BrokenPromise."""
        cases = [Case(sample, self._reference.run(sample)) for sample in samples]
        usual = usual_powers([case.outputs for case in cases if case.sample.decides])
        results = []
        for case in cases:
            try:
                results.append(result := self._target.run(case.sample))
                found = compare_outputs(case.sample.label, case.outputs, result, usual)
                if is_tipped(found) and (held := HeldDecisions(self._reference, self._target)):
                    case = held.case(case)
                    result = self._target.watching(held.grounds, outputs=True).run(case.sample)
                    found = compare_outputs(case.sample.label, case.outputs, result, usual)
            except RunError as error:
                self._fail(case.sample, f"on {case.sample.label}, {error}.", None)
            tolerance = self.tolerance if case.sample.decides else self._at_edges
            if (wrong := worst(tolerance.exceeded_by(found))) and not self._is_excused(case, wrong):
                self.verdict.previous += found
                self._fail(case.sample, f"in {self._name}, {differs(wrong)}", wrong)
            self.verdict.previous += (
                found if case.sample.decides and not (wrong and case.sample.is_silent) else []
            )
        return results

    def _is_excused(self, case: Case, wrong: Comparison) -> bool:
        """Excuse what rounding alone does: to silence, or as onnxruntime's own optimizer shows."""
        if case.sample.is_silent and not wrong.mismatch:
            return True
        with suppress(RunError):
            moved = compare(
                wrong.value, "", case.outputs[wrong.value], self._shipped.run(case.sample).get(wrong.value)
            )
            if (
                not (wrong.mismatch or moved.holds(self.tolerance.min_snr))
                and wrong.snr >= moved.snr - MARGIN
            ):
                self.verdict.floor_snr = min(moved.snr, self.verdict.floor_snr or moved.snr)
                return True
        return False

    def _fail(self, sample: Sample, message: str, output: Comparison | None) -> NoReturn:
        if not self._traces:
            raise BrokenPromise(message, self.verdict, sample, output, None)
        rows = [row for row in self._reference.program.rows() if self._is_visible(row)]
        ends = (
            [output.value] if output else [port.name for port in self._reference.program.signature().outputs]
        )
        suspects = _behind(self._reference.program.rows(), ends, rows)
        row, first = self._first_among_all(sample, suspects) or self._bisected(sample, suspects)
        if row is not None:
            cause = f"{first.value!r} ({first.describe()}), from" if first else "it starts at"
            message += f"\n{'First diverging value: ' * bool(first)}{cause} the {row.describe()}."
        raise BrokenPromise(message, self.verdict, sample, first or output, row)

    def _is_visible(self, row: Row) -> bool:
        info = self._reference.program.values()[row.outputs[0] if row.outputs else ""]
        return (
            row.op != "Constant"
            and bool(info.type)
            and not info.content
            and info.type not in ("string", "int4", "uint4")
        )

    def _wrong_in(self, sample: Sample, rows: Sequence[Row]) -> tuple[Row, Comparison] | None:
        """Fetch the first value of each row on both sides, and return the first that differs. Raises RunError."""
        names = [row.outputs[0] for row in rows]
        expected, got = (each.watching(names).run(sample) for each in (self._reference, self._target))
        for row, name in zip(rows, names, strict=True):
            found = compare(name, sample.label, expected[name], got[name])
            is_zero = isinstance(expected[name], np.ndarray) and not (found.mismatch or expected[name].any())
            if not found.holds(self.tolerance.min_snr) and not (is_zero and found.max_error < 1e-6):
                return row, found
        return None

    def _first_among_all(self, sample: Sample, rows: Sequence[Row]) -> tuple[Row, Comparison] | None:
        """One run shows most faults. It cannot show one that throws, or that needs a buffer to be reused."""
        with suppress(RunError):
            return self._wrong_in(sample, rows)
        return None

    def _bisected(self, sample: Sample, rows: Sequence[Row]) -> tuple[Row | None, Comparison | None]:
        """Compute one value at a time, with only the nodes that it needs."""
        everything = self._reference.program.rows()
        found: tuple[Row | None, Comparison | None] = (None, None)
        for _ in range(_MOST_PROBES):
            if not rows:
                break
            middle = rows[len(rows) // 2]
            before = _behind(everything, middle.outputs[:1], rows)
            try:
                wrong: tuple[Row, Comparison | None] | None = self._wrong_in(sample, [middle])
            except RunError:
                wrong = middle, None
            found, cleared = wrong or found, set(before)
            rows = before[:-1] if wrong else [row for row in rows if row not in cleared]
        return found


def is_low_precision(program: Program) -> bool:
    rounds = any(flow.kind(row).startswith(_ROUNDING_KINDS) for row in flatten(program.rows()))
    return rounds or any(info.type == "float16" and info.count is None for info in program.values().values())


def _behind(everything: Sequence[Row], names: Sequence[str], rows: Sequence[Row]) -> list[Row]:
    """Keep those of `rows` that these values need, if only for a size."""
    needed = set(names)
    for row in reversed(everything):
        if not needed.isdisjoint(row.outputs):
            needed.update(row.inputs)
    return [row for row in rows if not needed.isdisjoint(row.outputs)]
