"""Holds a captured graph to the outputs of the torch module that it came from."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.run.state import RunState
from gsurg.surgery.samples.sampler import Case
from gsurg.surgery.samples.saved import Saved
from gsurg.surgery.verify.explain import differs
from gsurg.surgery.verify.metrics import worst
from gsurg.surgery.verify.verdict import BrokenPromise, Verdict

_EXPORT_MIN_SNR = 60.0
"""Another runtime may amplify rounding, but a branch or a size that tracing froze is far below this."""


def hold_to_eager(state: RunState, module: Callable[[Mapping[str, Any]], Arrays] | None) -> Verdict | None:
    """Makes the module's outputs the truth: those that it gives now, or those that its export saved."""
    verifier = state.verifier
    if verifier is None:
        return None
    if module is not None:
        cases = []
        for case in verifier.cases:
            with suppress(RunError):  # a graph may take sizes that the module refuses
                cases.append(Case(case.sample, module(case.sample.feeds)))
        state.saved = Saved(cases, state.sampler.is_made_up)
    saved = state.saved
    if saved is None or not any(a.sample is b.sample for a in saved.cases for b in verifier.cases):
        return None
    verdict = verifier.hold_to(saved.cases)
    if module and (first := worst(each for each in verdict.original if not each.holds(_EXPORT_MIN_SNR))):
        raise BrokenPromise(
            f"the captured graph is not the module: {differs(first)}\nTracing froze a branch or a size. "
            "Narrow the range of that dimension, or fix its size.",
            verdict,
            None,
            first,
        )
    return verdict
