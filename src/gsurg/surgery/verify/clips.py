"""Holds each stage to its promise over whole recordings, on which an error can build up in the model's state."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gsurg.host.steps import Steps, nest
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.samples.playback import Clip
from gsurg.surgery.samples.sample import STATE_OVER_TIME, Case, Gap, Sample, misfit
from gsurg.surgery.verify.check import Check
from gsurg.surgery.verify.metrics import compare_outputs
from gsurg.surgery.verify.subject import Subject
from gsurg.surgery.verify.tolerance import Tolerance


class Clips:
    def __init__(self, samples: Sequence[Sample], original: Subject) -> None:
        self.samples = list(samples)
        """Each with the host steps that lead to the current stage."""
        try:
            self._original = self.results = [original.run(sample) for sample in samples]
        except RunError as error:
            raise InputError(f"the model does not run on all windows: {error}. Check --window.") from error

    def cases(self, *, of_original: bool = False) -> list[Case]:
        """Pair each clip with what the stage that was judged last gave, or the original."""
        return list(map(Case, self.samples, self._original if of_original else self.results))

    def judge(self, check: Check, tolerance: Tolerance | None, *, from_original: bool = False) -> None:
        """Play each clip through the candidate, and hold it to the stage before. With no tolerance, only measure."""
        results = []
        for sample, original, last in zip(self.samples, self._original, self.results, strict=True):
            results.append(result := check.run(Case(sample, last)).outputs)
            is_exact = tolerance is not None and not tolerance.is_loss
            original, last = (each if is_exact else real_numbers(each) for each in (original, last))
            check.verdict.original += compare_outputs(sample.label, original, result, {})
            if tolerance is not None:
                check.judge_clip(Case(sample, original if from_original else last), result, tolerance)
            check.verdict.end_to_end.append(STATE_OVER_TIME)
        self.results = results

    def advance(self, steps: Steps) -> None:
        """Take in the host steps that a pass added."""
        for index, sample in enumerate(self.samples):
            assert isinstance(sample.feedback, Clip)
            clip = replace(sample.feedback, hosted=nest(sample.feedback.hosted, steps))
            self.samples[index] = replace(sample, feedback=clip)

    def fit(self, program: Program, steps: Steps) -> bool:
        """Tell whether a stage with these further host steps takes the windows."""
        clips = ((each.feeds, each.feedback) for each in self.samples if isinstance(each.feedback, Clip))
        firsts = (steps.before(clip.hosted.before(feeds)) for feeds, clip in clips)
        return not any(misfit(feeds, program.signature().inputs) for feeds in firsts)

    def drop(self) -> list[Gap]:
        """Stop playing, since the model's interface no longer allows it."""
        had_any, self.samples, self._original, self.results = bool(self.samples), [], [], []
        return [
            Gap("the windows in turn, which the result cannot take", "run it on them by itself")
        ] * had_any


def real_numbers(outputs: Arrays) -> Arrays:
    """Keep the outputs on which a loss can be measured. Over a long clip, any loss tips some index."""
    return {
        n: each for n, each in outputs.items() if isinstance(each, np.ndarray) and "float" in each.dtype.name
    }
