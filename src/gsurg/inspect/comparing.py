"""Compares two model files in one go, for `gsurg diff` and `gsurg.diff`."""

from dataclasses import replace
from typing import Any

from gsurg.inspect.diff.tracing import OnProgress
from gsurg.inspect.findings import Findings
from gsurg.inspect.render import document
from gsurg.inspect.workbench import Workbench, WorkbenchSettings
from gsurg.surgery.errors import InputError

_NO_INNER_VALUES = "there is no blame, since no inner values of the two could be paired and run."


def compare(
    request: WorkbenchSettings, progress: OnProgress, *, blame: bool
) -> tuple[Findings, dict[str, Any]]:
    """Return the findings, and what `--json` prints of them."""
    for path in request.paths:
        if path.is_dir():
            raise InputError(
                f"{path} is a folder. Name two models, or open a run folder with `gsurg inspect`."
            )
    with Workbench(request) as bench:
        stages = bench.snapshots(progress)
        numerics = bench.compare(0, 1, progress=progress)
        blamed = bench.blame(0, 1, progress=progress) if blame else None
    if blame and blamed is None:
        numerics.notes.append(_NO_INNER_VALUES)
    findings = replace(Findings.of(stages, 0, 1, numerics), blame=blamed)
    found = document.comparison(findings) | (document.blame(blamed) if blame else {})
    return findings, {"ok": found["agree"], **found}
