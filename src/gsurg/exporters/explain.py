"""Says why a capture failed or was wrong: the guard or the assumption, its source line, and what to do."""

import re
import traceback
from collections.abc import Mapping, Sequence

from gsurg.exporters.tracing.findings import Findings
from gsurg.surgery.errors import brief
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.values import Assumption, Guard

_CUT = "Export the part before or after it with --module or --call."
_FIX_SIZE = "Give that axis one size in --input."
_ADVICE = {
    r"specialized it to be a constant|Constraints violated|ConstraintViolation|Conflicts between": (
        f"The code fixes a size that is declared dynamic. {_FIX_SIZE}"
    ),
    r"data-dependent|Data-dependent|GuardOnDataDependent": f"The code branches on a tensor's values. {_CUT}",
    r"": _CUT,
}
_LEGACY_ADVICE = {
    r"[oO]pset version|[cC]omplex|polar|stft|fft_": "Leave out --exporter legacy, or try a higher --opset.",
    r"": _CUT,
}
_SHOWN = 2
UNKNOWN_CAUSE = f"Tracing froze a branch, a size or a random draw of Python's. {_CUT}"


def failure(problem: str, error: Exception, findings: Findings | None) -> str:
    """Describe an error from torch's tracers. There are no `findings` for the legacy exporter."""
    if findings and findings.frozen:
        return f"{problem}: the code fixes a dynamic size by the guard {findings.frozen}\n{_FIX_SIZE} {_CUT}"
    place, code = _place(error)
    cause = brief(Exception(re.split(r"\n\n|\[Caused by", str(error).strip())[0]), limit=400)
    table = _ADVICE if findings else _LEGACY_ADVICE
    advice = next(
        text for pattern, text in table.items() if re.search(pattern, f"{type(error).__name__} {cause}")
    )
    return f"{problem}: {cause}.\n" + (f"  {place}: {code}\n" if place else "") + advice


def place_of(error: BaseException) -> str:
    """Return the model's file and line at which the cause of an error arose."""
    return _place(error.__cause__ or error)[0]


def _place(error: BaseException) -> tuple[str, str]:
    """Find the user's file and line in an error's traceback, or else in its text, where some errors have it."""
    found = nodes.source_line("".join(traceback.format_tb(error.__traceback__)))
    return found if found[0] else nodes.source_line(str(error))


def value_branch(broken: Sequence[Assumption]) -> str:
    lines = "".join(f"  {each.source}: {each.code}\n" for each in broken[:_SHOWN])
    return f"The code branches on a tensor's values, and this sample takes the other side:\n{lines}{_CUT}"


def size_branch(broken: Mapping[Guard, str], safe_range: str | None) -> str:
    lines = "".join(f"  {place}\n" for place in list(dict.fromkeys(broken.values()))[:_SHOWN])
    guard = brief(Exception(next(iter(broken)).text), limit=120)
    advice = f"Export each side by itself: this one with {safe_range}." if safe_range else _FIX_SIZE
    return f"The code branches on a size, and the graph holds where {guard}:\n{lines}{advice}"
