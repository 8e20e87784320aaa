"""Tries each candidate for an iSTFT head, on samples that grow until they are long enough."""

from collections.abc import Callable, Iterable
from itertools import chain

import onnx_ir as ir

from gsurg.passes._shared.istft_head.candidate import Candidate
from gsurg.passes._shared.istft_head.head import Head, find_head
from gsurg.passes._shared.istft_head.refusal import FailedAt, NoHead, TooShort
from gsurg.passes._shared.signal.flow import GraphView, SignalFlow, Transform
from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.onnx.graphs import op
from gsurg.surgery.graph.onnx.rows import describe_node
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext

Ends = Callable[[SignalFlow, Transform, ir.Value], Iterable[ir.Value]]
"""Lists the values at which a head may end, on the way from its transform to an output."""

_LONGER_TRIES = 2  # how often the samples are made longer; each try runs the whole model again
_EXACT_ENOUGH = 90.0  # dB; below this, the graph's own error is too near the default tolerance of 80 dB
_BUDGET_MARGIN = 10.0  # dB; leaves room for the check's samples, which differ from those measured here


class HeadSearch:
    """`at` is where a head should start: at the `projection`, the last `arithmetic` or the `spectrum`."""

    def __init__(self, context: PassContext, at: str, ends: Ends = lambda _, __, output: [output]) -> None:
        self._context, self._at, self._ends = context, at, ends
        self._feeds: dict[int, list[Arrays]] = {}
        self._refusals: dict[ir.Value, list[tuple[ir.Node, NoHead]]] = {}
        """By the value at which the head would have ended."""

    def heads(
        self, program: Program, view: GraphView | None = None, ends: Iterable[ir.Value] = ()
    ) -> list[Head]:
        """Find the head behind each output, or each of `ends`. A torch program needs its mirror as `view`."""
        view = view or program
        flow = SignalFlow(view.model.graph)
        found: dict[ir.Value, Head] = {}
        for output in dict.fromkeys(ends or view.model.graph.outputs):
            for transform in flow.candidates(output):
                candidates = (Candidate(flow, transform, end) for end in self._ends(flow, transform, output))
                if head := self._first(program, view, output, candidates):
                    found[head.output] = head
                    break
        return list(found.values())

    def _first(
        self, program: Program, view: GraphView, output: ir.Value, candidates: Iterable[Candidate]
    ) -> Head | None:
        refusals = []
        for candidate in candidates:
            try:
                return self._head(program, view, candidate)
            except NoHead as refusal:
                refusals.append((candidate.transform[0], refusal))
        for node, nearest in sorted(refusals, key=lambda each: each[1].failed_at)[-1:]:
            self.refuse(output, node, nearest)
        return None

    def refuse(self, output: ir.Value, node: ir.Node, refusal: NoHead) -> None:
        self._refusals.setdefault(output, []).append((node, refusal))

    def forget(self, outputs: Iterable[ir.Value]) -> None:
        """Drop the refusals on the way to a head that was found after all."""
        for output in outputs:
            self._refusals.pop(output, None)

    def decline_near_misses(self) -> None:
        for node, refusal in chain.from_iterable(self._refusals.values()):
            if refusal.failed_at >= FailedAt.ENVELOPE:
                self._context.decline(describe_node(node), str(refusal))

    def feeds(self, program: Program, longer: int) -> list[Arrays]:
        if longer not in self._feeds:
            self._feeds[longer] = self._context.sampler.feeds_for(program, longer=longer)
        return self._feeds[longer]

    def _head(self, program: Program, view: GraphView, candidate: Candidate) -> Head:
        for longer in range(_LONGER_TRIES + 1):
            # The short samples stay, to check the result where the two edges meet.
            feeds = self.feeds(program, 0) + (self.feeds(program, longer) if longer else [])
            try:
                return find_head(view, candidate, feeds, self._at, can_grow=longer < _LONGER_TRIES)
            except TooShort:
                continue
            except RunError as error:
                raise NoHead(f"it cannot be probed: {error}", FailedAt.FLOW) from error
        raise AssertionError("the last try cannot be too short")

    def closest(self) -> str:
        """Say in a sentence which candidate came closest to being a head."""
        if not self._refusals:
            return "No inverse DFT, convolution or matrix product turns a spectrum into one of its outputs."
        node, refusal = max(
            chain.from_iterable(self._refusals.values()),
            key=lambda each: (op(each[0]) == "DFT", each[1].failed_at),
        )
        return f"Closest was the {describe_node(node)}, but {refusal}."


def allow_for_inexact(head: Head, context: PassContext, replacement: str) -> None:
    """Set a budget if the graph's own iSTFT is measurably inexact, since its replacement is exact."""
    if head.match.snr < _EXACT_ENOUGH and head.step["result"]["type"] != "int16":
        context.budget(head.match.snr - _BUDGET_MARGIN)
        context.note(
            f"the graph's iSTFT is only {head.match.snr:.0f} dB from an exact one; {replacement} is exact"
        )
