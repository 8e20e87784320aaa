"""Shows a recipe's jobs as they run."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gsurg.cli.stages import StagePrinter
from gsurg.cli.terminal import Terminal
from gsurg.inspect.text import counted, size
from gsurg.recipes.outcome import Outcome
from gsurg.recipes.recipe import JobSpec, Recipe
from gsurg.surgery.run.closing import closing_line
from gsurg.surgery.verify.metrics import EXACT_SNR

_STYLES = {"passed": "green", "warned": "yellow", "failed": "bold red", "skipped": "yellow"}


class JobPrinter:
    def __init__(self, terminal: Terminal, recipe: Recipe) -> None:
        self._terminal, self._folder = terminal, recipe.path.parent

    def begin(self, job: JobSpec) -> StagePrinter:
        self._terminal.line((f"[{job.name}]", "bold cyan"))
        names = [each["name"] if isinstance(each, dict) else each.partition(":")[0] for each in job.passes]
        return StagePrinter(self._terminal, ["split-complex", *names])

    def end(self, outcome: Outcome) -> None:
        line, report = self._terminal.line, outcome.report or {}
        figures = outcome.numerics
        if figures and figures["snr"] <= -EXACT_SNR:
            line("No SNR, since on some sample an output has another length, other integers or a NaN.")
        elif figures:
            line(
                f"SNR {figures['snr']:.1f} dB, cosine {figures['cosine']:.7f}; "
                f"error {figures['max_error']:.2g} at most and {figures['mean_error']:.2g} on average, "
                f"or {figures['max_relative']:.2g} and {figures['mean_relative']:.2g} of the peak"
            )
        for check in outcome.checks:
            line((check.status, _STYLES[check.status]), f" {check.name}: {check.message}", indent=2)
        for note in outcome.notes:
            line((note, "yellow"))
        if outcome.status == "passed":
            headline, details = closing_line(report)
            line(
                ("Cached" if outcome.cached else "Wrote", "bold green"),
                (f" {self._folder / outcome.output}", "bold"),
                f", {size(outcome.bytes or 0)}. ",
                (headline, "" if report["verified"] else "yellow"),
                details,
            )
        else:
            first, *rest = (outcome.error or "").split("\n")
            line((outcome.status.capitalize(), _STYLES[outcome.status]), f": {first}")
            for text in [] if any(check.status == "failed" for check in outcome.checks) else rest:
                line(text)
        line()

    def summarize(self, outcomes: Sequence[Outcome], reports: Sequence[Path]) -> None:
        counts = Counter[str](outcome.status for outcome in outcomes)
        warnings = sum(check.status == "warned" for outcome in outcomes for check in outcome.checks)
        pieces = [
            piece for status, n in counts.items() for piece in ((f"{n} {status}", _STYLES[status]), ", ")
        ]
        self._terminal.line(
            *pieces[:-1],
            (f", with {counted(warnings, 'warning')}" if warnings else "", "yellow"),
            f" in {sum(outcome.seconds for outcome in outcomes):.1f} s.",
            f" The report is in {' and '.join(map(str, reports))}." if reports else "",
        )
