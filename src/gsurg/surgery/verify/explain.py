"""Decides whether outputs that differ are a fault or amplified rounding, and finds where a fault starts."""

from collections.abc import Sequence

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.lineage import Change
from gsurg.surgery.programs.program import Program
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.verify.floor import Distance, Floor, Run, measure_floor
from gsurg.surgery.verify.metrics import EXACT_SNR, Comparison, worst
from gsurg.surgery.verify.regions import check_regions, producer
from gsurg.surgery.verify.verdict import BrokenPromise, Verdict


def explain(
    before: Program,
    after: Program,
    changes: Sequence[Change],
    runs: Sequence[Run],
    min_snr: float | None,
    verdict: Verdict,
) -> None:
    """Raises BrokenPromise, unless each changed region is right and rounding accounts for the rest."""
    output = worst(each for each in verdict.previous if not each.holds(min_snr))
    assert output is not None
    samples = {run.sample.label: run.sample for run in runs}
    try:
        regions = check_regions(before, after, changes, [Sample(run.sample.label, run.feeds) for run in runs])
    except RunError as error:
        message = f"{differs(output)} Its cause could not be traced: {error}."
        raise BrokenPromise(message, verdict, samples[output.sample], output) from error
    verdict.regions = regions.comparisons

    first = regions.first_wrong(min_snr)
    if first is None:
        floor = measure_floor(before, regions.inexact, runs)
        if floor.reached:
            _accept(verdict, floor, runs)
            return
        first = worst(each for each in regions.comparisons if each.max_error) or output
    row = producer(after.rows(), first.value) or producer(before.rows(), first.value)
    source = f", from the {row.describe()}" if row else ""
    message = f"{differs(output)}\nFirst diverging value: {first.value!r} ({first.describe()}){source}."
    raise BrokenPromise(message, verdict, samples[first.sample], first, row)


def differs(output: Comparison) -> str:
    return f"the output {output.value!r} differs on {output.sample}: {output.describe()}."


def _accept(verdict: Verdict, floor: Floor, runs: Sequence[Run]) -> None:
    spectra = [Distance.between(run.reference, run.result).spectrogram_snr for run in runs]
    verdict.floor_snr = floor.distance.snr
    verdict.spectrogram_snr = min((snr for snr in spectra if snr is not None), default=None)
    moved = f"leaves its outputs at {floor.distance.snr:.1f} dB"
    moved = "changes its outputs' shape or indices" if floor.distance.snr == -EXACT_SNR else moved
    spectrogram = "" if verdict.spectrogram_snr is None else f"; spectrogram {verdict.spectrogram_snr:.1f} dB"
    verdict.notes.append(
        f"this model amplifies rounding: moving the changed values by {floor.ulps} ulp {moved}. Accepted since "
        f"all {len(verdict.regions):,} of them are right on the original's own tensors{spectrogram}"
    )
