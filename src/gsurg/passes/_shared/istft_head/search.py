"""Looks for heads in a graph, on samples that grow until they are long enough, and reports what it found."""

from collections.abc import Callable, Iterable

import onnx_ir as ir

from gsurg.passes._shared.istft_head.candidate import Candidate
from gsurg.passes._shared.istft_head.head import Head, find_head
from gsurg.passes._shared.istft_head.refusal import NoHead, Progress, TooShort
from gsurg.passes._shared.signal.flow import Flow, Group, Probed
from gsurg.passes._shared.signal.formulas import outline
from gsurg.surgery.errors import CheckError, RunError
from gsurg.surgery.graph.onnx.graphs import op
from gsurg.surgery.graph.onnx.rows import describe_node
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext

Ends = Callable[[Flow, Group, ir.Value], Iterable[ir.Value]]
"""The values at which a head may end, on the way from its transform to an output."""

_LONGER_TRIES = 2
_EXACT_ENOUGH = 90.0
_BUDGET_MARGIN = 10.0


class Search:
    def __init__(self, context: PassContext, at: str, ends: Ends = lambda _, __, output: [output]) -> None:
        self._context, self._at, self._ends = context, at, ends
        self._feeds: dict[int, list[Arrays]] = {}
        self._refusals: list[tuple[ir.Node, NoHead]] = []

    def heads(self, program: Program, view: Probed | None = None) -> list[Head]:
        """`view` shows a program that is not ONNX as if it were."""
        view = view or program
        flow = Flow(view.model.graph)
        found: dict[ir.Value, Head] = {}
        for output in dict.fromkeys(view.model.graph.outputs):
            for group in flow.candidates(output):
                candidates = (Candidate(flow, group, end) for end in self._ends(flow, group, output))
                if head := self._first(program, view, candidates):
                    found[head.output] = head
                    break
        return list(found.values())

    def _first(self, program: Program, view: Probed, candidates: Iterable[Candidate]) -> Head | None:
        refusals = []
        for candidate in candidates:
            try:
                return self._head(program, view, candidate)
            except NoHead as refusal:
                refusals.append((candidate.group[0], refusal))
        for node, nearest in sorted(refusals, key=lambda each: each[1].progress)[-1:]:
            self._refusals.append((node, nearest))
            if nearest.progress >= Progress.ENVELOPE:
                self._context.decline(describe_node(node), str(nearest))
        return None

    def _head(self, program: Program, view: Probed, candidate: Candidate) -> Head:
        for longer in range(_LONGER_TRIES + 1):
            if longer not in self._feeds:
                self._feeds[longer] = self._context.sampler.feeds_for(program, longer=longer)
            # The short samples stay, to check the result where the two edges meet.
            feeds = self._feeds[0] + (self._feeds[longer] if longer else [])
            try:
                return find_head(view, candidate, feeds, self._at, can_grow=longer < _LONGER_TRIES)
            except TooShort:
                continue
            except RunError as error:
                raise NoHead(f"it cannot be probed: {error}", Progress.FLOW) from error
        raise AssertionError("the last try cannot be too short")

    def closest(self) -> str:
        if not self._refusals:
            return "No inverse DFT, convolution or matrix product turns a spectrum into one of its outputs."
        node, refusal = max(self._refusals, key=lambda each: (op(each[0]) == "DFT", each[1].progress))
        return f"Closest was the {describe_node(node)}, but {refusal}."

    def nothing_to_strip(self) -> CheckError:
        return CheckError(f"the model has no iSTFT head. {self.closest()}")


def tell(head: Head, context: PassContext) -> None:
    step = head.step
    facts = f"n_fft {step['n_fft']}, hop {step['hop_length']}, padding {step['padding']}"
    facts += "" if step["gain"] == 1 else f", gain {step['gain']:g}"
    context.note(f"moved the iSTFT of {step['output']!r} to the host: {facts}")

    formulas = [f"{key} = {outline(formula)}" for key, formula in step["activations"].items()]
    formulas += [] if step["then"] == "wave" else [f"then {outline(step['then'])}"]
    text = ", ".join(formulas)
    text = text if len(text) < 160 else "the meta file has their activations"
    context.note(f"{step['input']!r} has {step['layout']['channels']} channels; {text}")

    if head.fell_back:
        context.decline("the cut at the projection", f"{head.fell_back}; cut at the spectrum instead")
    allow_for_inexact(head, context, "the host's")


def allow_for_inexact(head: Head, context: PassContext, replacement: str) -> None:
    if head.match.snr < _EXACT_ENOUGH and head.step["result"]["type"] != "int16":
        context.budget(head.match.snr - _BUDGET_MARGIN)
        context.note(
            f"the graph's iSTFT is only {head.match.snr:.0f} dB from an exact one; {replacement} is exact"
        )
