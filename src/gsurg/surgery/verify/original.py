"""The truth that every stage of a run is measured against."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gsurg.host.steps import Steps
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.samples.sample import Case
from gsurg.surgery.verify.metrics import Comparison, compare_outputs, usual_powers


@dataclass
class Original:
    """The model that the run began with, or the stage that last gave it an interface which cannot be traced back."""

    program: Program
    cases: list[Case]
    """With eager torch's outputs, where the model's export saved them."""
    steps: Steps = field(default_factory=Steps)
    """The host steps that make the current stage equal it."""
    carried: list[Comparison] = field(default_factory=list)
    """How far it was itself from the model that the run began with."""
    exported: list[Case] = field(default_factory=list)
    """Eager torch's outputs at further sizes, on which only the written file is run."""

    def compare(self, results: Sequence[Arrays]) -> list[list[Comparison]]:
        """Compare the current stage's own outputs with it, case by case."""
        usual = usual_powers([case.outputs for case in self.cases if case.sample.decides])
        return [
            compare_outputs(case.sample.label, case.outputs, self.steps.after(result), usual)
            for case, result in zip(self.cases, results, strict=True)
        ]

    def figures(self, table: Sequence[Sequence[Comparison]]) -> list[Comparison]:
        """Pick from `compare`'s result what is reported."""
        rows = (row for case, row in zip(self.cases, table, strict=True) if case.sample.decides)
        return [*self.carried, *(each for row in rows for each in row)]
