"""Says in one line what a run's checks showed, and what they did not."""

from collections.abc import Mapping
from typing import Any, Literal

Outcome = Literal["verified", "unchanged", "heavy-loss", "shapes-only", "skipped", "failed"]
_GAPS_SHOWN = 3


def closing_line(report: Mapping[str, Any]) -> tuple[str, str]:
    """Return the headline and the rest of the line, from the report of a run that succeeded."""
    outcome, samples = report["outcome"], _samples(report)
    if outcome == "skipped":
        return "Not verified", f": --no-verify skipped the numeric checks.{_on_target(report)}"
    headline, rest = {
        "verified": ("Verified", f" on {samples}."),
        "unchanged": ("Nothing changed", f": the file gives the original's outputs on {samples}."),
        "shapes-only": (
            "Only shapes were compared",
            f", on {samples}, since the model's noise cannot be fixed there.",
        ),
        "heavy-loss": (
            "Heavy loss",
            f": the result is at {report['heavy_loss_snr'] or 0:.1f} dB on {samples}, which is likely to be heard.",
        ),
    }[outcome]
    rest += _on_target(report)
    if report["further_samples"]:
        rest += f" {len(report['further_samples']):,} further samples were made for the change."
    if report["amplifies_rounding"]:
        rest += " This model amplifies rounding, so its outputs differ by more than the change itself does."
    if places := list(dict.fromkeys(each["source"] for each in report["assumptions"])):
        more = f" and {len(places) - _GAPS_SHOWN} more" if len(places) > _GAPS_SHOWN else ""
        rest += f" It holds under what was assumed at {', '.join(places[:_GAPS_SHOWN])}{more}."
    if gaps := [f"{gap['what']} ({gap['how']})" for gap in report["not_reached"]]:
        more = f"; and {len(gaps) - _GAPS_SHOWN} more in the report" if len(gaps) > _GAPS_SHOWN else ""
        rest += f" Not reached: {'; '.join(gaps[:_GAPS_SHOWN])}{more}."
    return headline, rest


def looked_up(target: str) -> str:
    advice = "; add --run to run it there" if target in ("web", "webgpu") else ""
    return f"The target {target} was only looked up{advice}."


def _on_target(report: Mapping[str, Any]) -> str:
    found = report["stages"][-1]["figures"].get("target")
    if found is None or (found["ran"] and not found.get("runs")):
        return ""
    if not found["ran"]:
        return f" {looked_up(found['target'])}"
    amplifies = any(run["floor_snr"] is not None for run in found["runs"])
    doubt = ", where it differs about as much as rounding alone makes this model" if amplifies else ""
    return f" It was run in {' and in '.join(run['runtime'] for run in found['runs'])}{doubt}."


def _samples(report: Mapping[str, Any]) -> str:
    given, made_up = report["given_samples"], len(report["samples"]) - report["given_samples"]
    kinds = [f"{count} {kind}" for count, kind in ((given, "given"), (made_up, "made-up")) if count]
    against = ", against eager torch" if report["against_eager"] else ""
    return f"{' and '.join(kinds)} sample{'s' if len(report['samples']) != 1 else ''} in {report['runtime']}{against}"
