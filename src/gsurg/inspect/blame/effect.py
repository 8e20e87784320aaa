"""The results of a search for blame."""

from dataclasses import dataclass, field

from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.verify.hearing import NO_LIMITS, USUAL_LIMITS, Heard
from gsurg.surgery.verify.metrics import EXACT_SNR


@dataclass(frozen=True)
class Effect:
    """How A's outputs change when one part is computed as B does it."""

    snr: float
    """The lowest SNR of any output."""
    heard: Heard = NO_LIMITS

    def rank(self) -> tuple[bool, float, float]:
        """Sort the worst first: a broken output, then by what a listener notices, then by SNR."""
        usual, figures = USUAL_LIMITS.figures(), self.heard.figures()
        figures.pop("pause_noise", None)  # a few quiet frames decide it, so it is too unsteady to rank by
        noticed = max((each / usual[name] for name, each in figures.items()), default=0.0)
        return self.snr > -EXACT_SNR, -noticed, self.snr


@dataclass
class Blame:
    sample: str
    changed: int
    """How many nodes compute something else in B."""
    modules: dict[str, Effect] = field(default_factory=dict)
    nodes: list[tuple[Row, Effect]] = field(default_factory=list)
    """The nodes of A that were measured alone."""

    def ranked_modules(self) -> list[tuple[str, Effect]]:
        return sorted(self.modules.items(), key=lambda pair: pair[1].rank())

    def ranked_nodes(self) -> list[tuple[Row, Effect]]:
        return sorted(self.nodes, key=lambda pair: pair[1].rank())
