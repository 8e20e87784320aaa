"""Looks for faults that the outputs hide: behind an arg max, a saturated sigmoid or a branch that no sample takes.

An inner value that differs is only a suspect, since a later node may undo the difference, as the second layer does
after channel equalization. It takes a sample on which an output differs to fail the check.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import chain

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.edit import Edit
from gsurg.surgery.samples.explorer import Explorer
from gsurg.surgery.samples.sample import Case, Gap
from gsurg.surgery.verify.branches import nested_branches, untaken_branches
from gsurg.surgery.verify.check import Check
from gsurg.surgery.verify.floor import MOST_ULPS
from gsurg.surgery.verify.injection import Injector
from gsurg.surgery.verify.metrics import Comparison
from gsurg.surgery.verify.regions import InnerValues
from gsurg.surgery.verify.tolerance import Tolerance

_FOR_REGIONS = "give quiet and loud --inputs"


def look_inside(check: Check, explorer: Explorer, tolerance: Tolerance) -> None:
    """Call this after `check.explore`. A loss is not judged inside, so there it only names the untaken branches."""
    edit = check.edit
    if edit is None or not (edit.removed or edit.added):
        return
    _force_branches(check, edit, tolerance, explorer.pins)
    if tolerance.is_loss:
        return
    try:
        injector = Injector(check.reference, check.candidate.program, edit, explorer)
    except RunError:
        check.verdict.miss(
            Gap("the changed regions by themselves, since the runtime cannot show them", _FOR_REGIONS)
        )
        return
    if injector.too_large:
        check.verdict.miss(
            Gap(f"the {injector.too_large:,} largest changed values by themselves", _FOR_REGIONS)
        )
    if not injector.may_vary:
        check.verdict.miss(
            Gap("loud and quiet values, which could make a predicted length explode", _FOR_REGIONS)
        )

    suspects = _suspects(check, edit, injector, tolerance) if injector.is_needed and injector.watched else {}
    if suspects:
        _judge_each(check, explorer.redrawn(), tolerance)
    if suspects or (injector.is_needed and injector.has_unpaired_output):
        samples = injector.samples(not_after=suspects)
        _judge_each(check, chain.from_iterable(map(explorer.case_of, samples)), tolerance)
    for name in list(suspects)[:1]:
        what = f"an output that shows why {name!r} differs inside the graph ({suspects[name].describe()})"
        check.verdict.miss(
            Gap(what, "give --inputs that depend on it, or rename it if it is meant to differ")
        )


def _force_branches(check: Check, edit: Edit, tolerance: Tolerance, pinned: Collection[str]) -> None:
    for untaken in untaken_branches(check.reference, edit, check.samples, pinned):
        results = [name for name in untaken.row.outputs if name in edit.pairs]
        if untaken.forced and results and not tolerance.is_loss:
            with suppress(RunError):  # the branch may not fit this sample's shapes
                inner = InnerValues(check.reference, check.candidate, edit, results)
                if wrong := inner.wrong(untaken.forced, tolerance, MOST_ULPS):
                    check.fail(untaken.forced, [], wrong[0])
                check.verdict.further.append(untaken.forced.label)
                continue
        check.verdict.miss(untaken.gap)
    check.verdict.miss(*nested_branches(edit))


def _suspects(check: Check, edit: Edit, injector: Injector, tolerance: Tolerance) -> dict[str, Comparison]:
    inner = InnerValues(check.reference, check.candidate, edit, injector.watched)
    suspects: dict[str, Comparison] = {}
    for sample in injector.samples():
        with suppress(RunError):
            wrong = inner.wrong(sample, tolerance, MOST_ULPS)
            # Where rounding alone changes the outputs, they can neither confirm a suspect nor clear it.
            if wrong and check.amplifies and check.regions and check.regions.first_wrong(sample, tolerance):
                check.fail(sample, [], wrong[0])
            suspects = {each.value: each for each in wrong} | suspects
    return {name: suspects[name] for name in injector.watched if name in suspects}


def _judge_each(check: Check, cases: Iterable[Case], tolerance: Tolerance) -> None:
    for case in cases:
        check.judge(case, check.run(case).outputs, tolerance)
