"""Takes the listener's figures of a model, running it with the reference's durations where its own differ."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.onnxruntime import SHIPPED
from gsurg.surgery.samples.sample import Case
from gsurg.surgery.verify.check import Check
from gsurg.surgery.verify.clips import Clips
from gsurg.surgery.verify.hearing import Heard, Hearing, share_moved
from gsurg.surgery.verify.metrics import compare_outputs
from gsurg.surgery.verify.original import Original
from gsurg.surgery.verify.subject import Drive, Subject
from gsurg.surgery.verify.tolerance import ROUNDING
from gsurg.surgery.verify.verdict import BrokenPromise, Verdict

_HEAVY_MEL_GAP = 1.5
"""In dB: about what onnxruntime's dynamic quantization does to a voice."""


def hold(verdict: Verdict, heard: Heard, limits: Heard, *, is_shown: bool = True) -> None:
    """Record the figures, and raise BrokenPromise if one is over its limit."""
    verdict.heard = heard
    if heard.mel_gap is not None and heard.mel_gap < _HEAVY_MEL_GAP:  # the SNR was low by a drifting phase
        verdict.heavy_losses = [(name, snr) for name, snr in verdict.heavy_losses if name not in heard.waves]
    if problems := heard.over(limits):
        raise BrokenPromise(
            f"to a listener it is further off than the budget allows: {'; '.join(problems)}.", verdict
        )
    if heard and is_shown:
        verdict.notes.append(f"to a listener: {heard}")


def of_stage(
    check: Check,
    original: Original,
    cases: Sequence[Case],
    results: Sequence[Arrays],
    played: Sequence[Case],
    clips: Clips,
) -> Heard:
    """Compare a stage with the one before, which gave `cases` and `played`. Recordings count in place of windows."""
    finish = original.steps.after
    reference, candidate = (each.followed_by(finish) for each in (check.reference, check.candidate))
    if played:
        return listen(reference, candidate, played, clips.results)
    finished = [Case(case.sample, finish(case.outputs)) for case in cases]
    return listen(reference, candidate, finished, list(map(finish, results)))


def from_original(
    subject: Subject, original: Original, results: Sequence[Arrays], played: Sequence[Case], clips: Clips
) -> Heard:
    """Compare a subject, which gave `results` and `played`, with the model that the run began with."""
    reference, cases = Subject(original.program), original.cases
    subject, results = (
        replace(subject, drive=Drive.hosted(original.steps)),
        list(map(original.steps.after, results)),
    )
    if played:
        return listen(reference, subject, clips.cases(of_original=True), [case.outputs for case in played])
    if subject.runtime is not None and original.program.level == "onnx":
        shipped = Subject(original.program, runtime=SHIPPED)
        with suppress(RunError):
            if _sounds_otherwise(shipped, cases, results):
                cases = [Case(c.sample, shipped.run(c.sample)) if c.sample.decides else c for c in cases]
                reference = shipped
    return listen(reference, subject, cases, results)


def _sounds_otherwise(shipped: Subject, cases: Sequence[Case], results: Sequence[Arrays]) -> bool:
    """Tell whether the runtime's own kernels change the original, which is then no loss of the file's."""
    moved = [case for case, result in zip(cases, results, strict=True) if not _agree(case, result)]
    return bool(moved and Hearing([moved[0].outputs])) and not _agree(moved[0], shipped.run(moved[0].sample))


def _agree(case: Case, result: Arrays) -> bool:
    return ROUNDING.admits(compare_outputs("", case.outputs, result, {}))


def listen(reference: Subject, candidate: Subject, cases: Sequence[Case], results: Sequence[Arrays]) -> Heard:
    """`cases` have the reference's outputs, and `results` the candidate's. Only deciding samples count."""
    pairs = [(case, result) for case, result in zip(cases, results, strict=True) if case.sample.decides]
    hearing = Hearing([case.outputs for case, _ in pairs])
    theirs = list(reference.program.decisions.durations)
    outputs = [(case.outputs, result) for case, result in pairs]
    if not (theirs and pairs):
        return hearing.compare(outputs)
    if all(_agree(case, result) and not case.sample.feedback for case, result in pairs):
        return hearing.compare(outputs, 0.0)
    if len(own := list(candidate.program.decisions.durations)) != len(theirs):
        return hearing.compare(outputs)

    # Durations are paired in their order, since another tool may have renamed them.
    candidate = replace(candidate, names=dict(zip(theirs, own, strict=True)))
    wanting, choosing = reference.watching(theirs), candidate.watching(theirs)
    choosing.load_ahead(pairs[0][0].sample)
    durations: list[tuple[Any, Any]] = []
    compared = []
    for case, result in pairs:
        sample = case.sample
        with suppress(RunError):  # not every runtime shows inner values
            wanted = {} if sample.feedback else wanting.run(sample)
            agrees = not wanted or _agree(case, result)
            chosen = wanted if agrees else choosing.run(sample)
            found = [
                (each, chosen[name]) for name, each in wanted.items() if each.shape == chosen[name].shape
            ]
            durations += found
            if share_moved(found):
                result = candidate.run(replace(sample, injected=wanted))
        compared.append((case.outputs, result))
    return hearing.compare(compared, share_moved(durations))
