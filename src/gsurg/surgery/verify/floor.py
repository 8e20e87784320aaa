"""Measures how far rounding alone moves a model's outputs. No rewrite of the model can be expected to do better."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph import flow
from gsurg.surgery.graph.edit import Edit
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.graph.values import Evaluator
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.probing.seeds import nudge_steps
from gsurg.surgery.runtimes.session import MOST_HALF_ULPS
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.verify.inexact import NUDGED_TYPES, inexact_values
from gsurg.surgery.verify.metrics import EXACT_SNR, Comparison, compare, quiet_channel, spectrogram_snr
from gsurg.surgery.verify.subject import Subject
from gsurg.surgery.verify.tolerance import MARGIN

MOST_ULPS = 64
"""An error of this size in each changed value is still 15 dB under what counts as rounding."""
_STATE_ULPS = 2
"""A nudge repeats at every step of a run with state, so a larger one would pass for a wrong decay."""
_LADDER = (1, 4, 16)
_ACCUMULATOR_GAIN = 32.0
"""A running sum of n terms is off by about sqrt(n) ulps, in a pattern that a nudge of its terms barely changes."""
_STEADY_TERMS = 4096
"""Equal terms, as of a steady pitch, round alike. So beyond this many, a sum's error grows with their number."""
_FACTOR = 10 ** (MARGIN / 20)
_PEAK_FACTOR = 10.0
"""The largest error varies more from draw to draw than the mean error does."""


@dataclass(frozen=True)
class Measured:
    unexplained: list[Comparison]
    snr: float = EXACT_SNR
    """The lowest that rounding alone gave."""
    ulps: float = 0


class Floor:
    """Adds rounding error to the values that an edit touches, or with no edit to all, in the reference."""

    def __init__(
        self, reference: Subject, edit: Edit | None, *, downstream: bool = False, in_integers: bool = False
    ) -> None:
        """`downstream` adds all that follows the edit, where a slightly different operand rounds anew.

        `in_integers` is for a runtime that computes quantized layers in integers, which can round to the next step.
        """
        program = reference.program
        rows, values = program.rows(), program.values()
        self._exact: set[str] = set()
        if edit is None:
            touched = {name for row in rows if flow.kind(row) not in flow.MOVES for name in row.outputs}
            touched.update(port.name for port in program.signature().inputs)
        else:
            in_reference = {own: name for name, own in edit.pairs.items()}
            touched = {name for row in edit.removed for name in (*row.inputs, *row.outputs)}
            touched.update(in_reference.get(name, name) for row in edit.added for name in row.inputs)
        if downstream:
            following = flow.descendants(rows, touched)
            touched.update(
                name
                for row in rows
                if flow.kind(row) not in flow.MOVES
                for name in row.outputs
                if name in following
            )
        elif edit and reference.watched:
            # Regions are fed the same operands, so a tie among those must be decided alike.
            decisive = (row for row in edit.removed if flow.kind(row) in flow.ROUNDINGS | flow.COMPARISONS)
            self._exact = {name for row in decisive for name in row.inputs}
        sums = {row.outputs[0] for row in rows if flow.kind(row) == "cumsum"}
        self._real = inexact_values(program)
        self._names = (touched | sums) & self._real
        self._types = {name: values[name].type for row in rows for name in row.outputs if name in self._names}
        self._sums = {name: values[name].shape or () for name in sums}
        self.step_gains = _step_gains(program) if in_integers else {}
        """For each value that is quantized, the ulps by which its largest elements move half a step."""
        self._reference, self._subjects = reference, dict[float, Subject]()

    def _subject(self, sample: Sample) -> Subject:
        """Return the reference with its nudges built in. Those of running sums grow with the sample's length."""
        evaluate, terms = Evaluator({name: np.shape(each) for name, each in sample.feeds.items()}), 1
        with suppress(LookupError):  # host steps may give the graph other inputs than the sample has
            terms = max([1, *(evaluate(size) for shape in self._sums.values() for size in shape if size)])
        gain = _ACCUMULATOR_GAIN * 2 ** max(math.ceil(math.log2(terms / _STEADY_TERMS)), 0)
        if gain not in self._subjects:
            gains = dict.fromkeys(self._sums, gain) | self.step_gains
            nudged = {name: (kind, gains.get(name, 1.0)) for name, kind in self._types.items()}
            self._subjects[gain] = self._reference.nudging(nudged) if nudged else self._reference
        return self._subjects[gain]

    def load_ahead(self, sample: Sample) -> None:
        """Start to load the nudged reference in the background."""
        self._subject(sample).load_ahead(sample)

    def measure(
        self,
        sample: Sample,
        expected: Arrays,
        result: Arrays,
        differences: Sequence[Comparison],
        most_ulps: float,
        *,
        is_its_own: bool = False,
    ) -> Measured:
        """Find which of the differences between `expected` and `result` rounding of up to `most_ulps` accounts for.

        `is_its_own` says that the reference itself gave `expected`, which spares a run.
        """
        left, ulps, subject = list(differences), 0.0, self._subject(sample)
        if sample.feedback:
            most_ulps = min(most_ulps, _STATE_ULPS)
        if self.step_gains:
            most_ulps = 1
        try:
            # `expected` may come from eager torch, and a fault of the reference must not count as its noise.
            # Under an optimizer the nudges change what is fused, even at a size of zero.
            unmoved = self._reference if self._reference.runtime is None else subject
            own = expected if is_its_own and unmoved is self._reference else unmoved.run(sample)
        except RunError:
            return Measured(left)
        noises = {each.value: _Noise(own[each.value]) for each in left if each.value in own}
        # Whether rounding tips a duration or a quantization step is chance, so the nudge grows and goes both ways.
        ladder = [each for each in _LADDER if each < most_ulps and sample.decides]
        for ulps in (*ladder, most_ulps, -most_ulps):
            try:
                drawn = subject.run(self._nudged(sample, ulps), ulps)
            except RunError:
                continue
            for name in {each.value for each in left} & noises.keys():
                noises[name].add(drawn[name])
            left = [
                each
                for each in left
                if each.value not in noises
                or not noises[each.value].explains(expected[each.value], result.get(each.value))
            ]
            if not left:
                break
        return Measured(left, min((noise.snr for noise in noises.values()), default=EXACT_SNR), abs(ulps))

    def _nudged(self, sample: Sample, ulps: float) -> Sample:
        """Nudge the values that are fed, which a probe does not reach."""

        def moved(arrays: Mapping[str, Any], names: Iterable[str]) -> Arrays:
            # Going the other way is also a second draw. One alone may happen to miss a channel.
            seeded = enumerate(arrays.items(), len(arrays) * (ulps < 0))
            return {n: _nudge(each, ulps, seed) if n in names else each for seed, (n, each) in seeded}

        return replace(
            sample,
            feeds=moved(sample.feeds, self._names),
            injected=moved(sample.injected, self._names - self._exact),
        )


class _Noise:
    """What the draws so far did to one value."""

    def __init__(self, own: Any) -> None:
        self._own = own
        self.snr, self._spectrogram_snr = EXACT_SNR, EXACT_SNR
        self._mean_error = self._max_error = self._gain = 0.0
        self._spread: Any = None
        self._tipped, self._is_reshaped, self._is_non_finite = 0, False, False

    def add(self, drawn: Any) -> None:
        found = compare("", "", self._own, drawn)
        self._is_reshaped |= found.mismatch == "shape"
        self._is_non_finite |= found.mismatch == "non-finite"
        if found.mismatch != "non-finite":
            self.snr = min(self.snr, found.snr)
        if found.mismatch == "whole numbers" or (found.max_error and np.asarray(drawn).dtype.kind == "i"):
            self._tipped = max(self._tipped, int(np.count_nonzero(self._own != drawn)))
        elif found.max_error:
            self._mean_error = max(self._mean_error, found.mean_error)
            self._max_error = max(self._max_error, found.max_error)
            self._gain = max(self._gain, abs(found.gain))
            self._spectrogram_snr = min(self._spectrogram_snr, spectrogram_snr(self._own, drawn) or EXACT_SNR)
            if isinstance(drawn, np.ndarray) and drawn.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    error = np.nan_to_num(np.abs(drawn - self._own), posinf=0)
                self._spread = error if self._spread is None else np.maximum(self._spread, error)

    def explains(self, expected: Any, result: Any) -> bool:
        found = compare("", "", expected, result)
        if found.mismatch == "non-finite":
            return self._is_non_finite
        if self._is_reshaped and found.mismatch != "kind":
            return True
        if found.mismatch == "whole numbers":
            return bool(np.count_nonzero(expected != result) <= _FACTOR * self._tipped)
        if found.mismatch or (isinstance(expected, np.ndarray) and expected.shape != np.shape(self._own)):
            return False
        if found.holds():
            return (
                self._spread is not None and quiet_channel(expected, result, _FACTOR * self._spread) is None
            )
        spectral = spectrogram_snr(expected, result)
        return (
            found.mean_error <= _FACTOR * self._mean_error
            and found.max_error <= _PEAK_FACTOR * self._max_error
            and (spectral is None or found.keeps_level(self._gain))
            and (spectral is None or spectral >= self._spectrogram_snr - MARGIN)
        )


def _nudge(array: Any, ulps: float, seed: int) -> Any:
    if not (isinstance(array, np.ndarray) and array.dtype.name in NUDGED_TYPES):
        return array
    if array.dtype.itemsize <= 2:
        ulps = max(min(ulps, MOST_HALF_ULPS), -MOST_HALF_ULPS)
    factors = 1 - ulps * nudge_steps(float(ml_dtypes.finfo(array.dtype).eps), seed)
    with np.errstate(all="ignore"):
        return np.asarray(array * np.resize(factors, array.shape), array.dtype)


def _step_gains(program: Program) -> dict[str, float]:
    values, gains = program.values(), {}
    for row in program.rows():
        if flow.kind(row) in flow.QUANTIZERS and values[row.inputs[0]].type == "float32":
            steps = row.attributes["quant_max"] - row.attributes["quant_min"] + 1
            gains[row.inputs[0]] = 1 / (steps * float(np.finfo(np.float32).eps))
    return gains
