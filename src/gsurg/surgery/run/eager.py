"""Makes a torch module's own outputs the truth of a run: those that it gives now, or those that its export saved."""

from collections import Counter
from collections.abc import Sequence

from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.ports import sizes_in
from gsurg.surgery.run.job import Capture
from gsurg.surgery.run.state import RunState
from gsurg.surgery.samples.sample import Case, Gap
from gsurg.surgery.samples.saved import Saved
from gsurg.surgery.verify.verdict import Verdict

_SAVED_EDGE_BYTES = 32 << 20
"""The samples file also keeps further sizes, the most telling first, while they fit into this."""


def hold_to_eager(state: RunState, capture: Capture | None) -> Verdict | None:
    verifier = state.verifier
    if verifier is None:
        return None
    if capture is None:
        figures = verifier.adopt(state.saved.cases) if state.saved else []
        return Verdict(figures, figures, gaps=_unsaved_ends(state)) if figures else None
    verdict, cases = verifier.check_capture(capture.module, capture.samples)
    largest = _largest_sizes(state, cases)
    for name, size in capture.traced_up_to.items():
        if largest[name] <= size:
            raise CheckError(
                f"the code takes another path beyond {name}={size}, and no sample there could be compared with the "
                f"module. The graph is right up to that size: declare {name}={capture.ranges[name][0]}..{size}."
            )
    state.saved = Saved(_worth_saving(cases), state.sampler.is_made_up)
    return verdict


def _worth_saving(cases: Sequence[Case]) -> list[Case]:
    kept, room = [], _SAVED_EDGE_BYTES
    for case in cases:
        size = sum(array.nbytes for side in (case.sample.feeds, case.outputs) for array in side.values())
        if case.sample.role != "edge" or (size <= room and not case.sample.may_crash):
            kept.append(case)
            room -= size if case.sample.role == "edge" else 0
    return kept


def _unsaved_ends(state: RunState) -> list[Gap]:
    """Name each range that is to be lowered beyond the sizes at which the export ran the module."""
    assert state.saved is not None
    largest = _largest_sizes(state, state.saved.cases)
    return [
        Gap(
            f"eager torch at {name}={high}, where only the captured graph was the reference",
            "export it with that range",
        )
        for name, (_, high) in state.sampler.spanned.items()
        if 0 < largest[name] < high
    ]


def _largest_sizes(state: RunState, cases: Sequence[Case]) -> Counter[str]:
    ports, largest = state.program.signature().inputs, Counter[str]()
    for case in cases:
        largest |= Counter(sizes_in(case.sample.feeds, ports))
    return largest
