"""What `int8` needs from each way of writing integers into a model, and what the user asks of it."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from gsurg.passes._shared.lossy.budget import check_max_mb, check_min_snr
from gsurg.passes._shared.quantization.grid import Floats, Quantized
from gsurg.passes._shared.quantization.matrix import Matrix
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.verify.hearing import LIMIT_KEYS, Heard

Part = Hashable
"""A layer or an operator, which computes in integers or in float as a whole."""
Progress = Callable[[float], None]
FEEDS_AMPLIFIER = "it feeds a rounded duration or a phase, so it computes in float"


@dataclass(frozen=True)
class Int8Options:
    form: str
    activations: int
    min_snr: float | None
    max_mb: float | None
    keep: Sequence[str] | None
    limits: Heard

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Raise InputError if a limit makes no sense."""
        request = cls(
            **{k: v for k, v in options.items() if k not in LIMIT_KEYS}, limits=Heard.limits(options)
        )
        check_min_snr(request.min_snr)
        check_max_mb(request.max_mb)
        return request

    @property
    def has_budget(self) -> bool:
        return self.min_snr is not None or bool(self.limits)


@dataclass(frozen=True, eq=False)
class Weight:
    """A matrix that was rounded after each input channel had been multiplied by its factor."""

    quantized: Quantized
    factors: Floats


@dataclass
class Calibration:
    work: dict[Part, float] = field(default_factory=dict)
    """The parts that may compute in integers, in topological order, each with the work that this speeds up."""
    steps: dict[Matrix, Floats] = field(default_factory=dict)
    """The matrices that an integer kernel may read, each with the size of a step in each input channel."""


class Form(Protocol):
    name: str
    program: Program
    """The model that the matrices were found in."""
    matrices: Sequence[Matrix]
    has_other_widths: bool
    """Whether it can store a matrix in 4 or in 16 bits too."""
    stores_spared: bool
    """Whether a layer that computes in float has its weight quantized all the same."""

    def calibrate(self, samples: Sequence[Arrays], progress: Progress) -> Calibration:
        """Measure the ranges of activations. With no samples, say what can be done without them."""

    def version(self, weights: Mapping[Matrix, Weight], integer: Collection[Part]) -> Program:
        """Return a copy of the model. A matrix that `weights` lacks goes to 16 bits, or else stays as it is."""

    def name_of(self, part: Part) -> str: ...
