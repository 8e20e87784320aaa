"""What a trace took for granted, with the line of the model's code that made it do so."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.values import Assumption

DECISIONS = frozenset({"__bool__", "is_nonzero", "equal", "allclose"})
"""The torch functions that turn tensors into a Python bool."""
NUMBER_COMPARES = "a number from a tensor compares as it did when traced"


@dataclass
class Findings:
    assumptions: list[Assumption] = field(default_factory=list)
    branches: dict[Any, str] = field(default_factory=dict)
    """The guards at which the model's own Python chose by a size, each with its line."""
    gateable: set[str] = field(default_factory=set)
    """The lines of the branches after which the model pads or crops."""
    frozen: str | None = None
    """The first guard that fixed a dynamic size, with its line."""

    def assume(self, what: str) -> None:
        if (assumption := Assumption(*model_line(), what)) not in self.assumptions:
            self.assumptions.append(assumption)


def model_line() -> tuple[str, str]:
    """Return the innermost running line of the model's code, as `file.py:12`, and the code there."""
    return nodes.source_line("".join(traceback.format_stack()))


def outcome(is_true: bool) -> str:
    return f"a condition on values is {'true' if is_true else 'false'}"


def decisions_in(run: Callable[[], object]) -> list[Assumption]:
    """Call `run`, and list which way each branch on a tensor's values went."""
    recorder = _Recorder()
    with recorder:
        run()
    return recorder.findings.assumptions


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        self.findings = Findings()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if getattr(function, "__name__", "") in DECISIONS and isinstance(args[0], torch.Tensor):
            self.findings.assume(outcome(result))
        return result
