"""A target as the runner sees it: it picks the passes that a model needs, and judges the result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import metadata

from gsurg import targets
from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.dims import Dims, Range
from gsurg.surgery.graph.levels import OUTPUT_LEVELS
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.report import Stage
from gsurg.surgery.run.state import RunState
from gsurg.surgery.runtimes.onnxruntime import REFERENCE
from gsurg.targets import onnx_model, running, torch_program
from gsurg.targets.findings import LOSSY, NEVER_PICKED, Assessment, Finding, in_order, of_model, pass_name

_SHOWN = 5  # in an error message; `gsurg check` lists all
_WORKAROUNDS = "fit-webgpu"
"""This fix runs last, since other passes may bring back what it removes."""


class Target:
    def __init__(self, name: str, *, run: bool = False) -> None:
        """With `run`, the result is run on the target's own runtime. Raises InputError if that cannot be had."""
        self.name = targets.known(name)
        self.level = OUTPUT_LEVELS[targets.SUFFIXES[name]]
        self.runs = run and bool(running.runtimes_of(name))

    def findings(self, program: Program) -> list[Finding]:
        """List the program's problems on this target, at the level that it has reached."""
        is_onnx = program.level == "onnx"
        if (is_onnx or program.level == "pte") and program.level != self.level:
            reason = f"{self.name} runs {targets.SUFFIXES[self.name]} files. Start from the torch model or its .pt2"
            return [of_model("fail", "format", reason)]
        find = onnx_model.findings if is_onnx else torch_program.findings
        return find(program, self.name)

    def source(self) -> str:
        if self.level == "onnx":
            return onnx_model.source(self.name)
        try:
            return f"ExecuTorch {metadata.version('executorch')}"
        except metadata.PackageNotFoundError:
            return "gsurg's own rules"

    def assess(self, program: Program, *, verified: bool) -> Assessment:
        """Judge the program for this target. `verified` says that the verifier has run this very program."""
        findings = self.findings(program)
        ran = verified and self.name in ("cpu", "xnnpack") and program.level == self.level
        if ran and program.runtime == REFERENCE and not any(f.problem.severity == "fail" for f in findings):
            findings.append(of_model("fail", "run", "onnxruntime does not run it; `gsurg check` says why"))
        return Assessment(self.name, findings, self.source(), ran)

    def assumed_dims(self, program: Program, given: Mapping[str, Range]) -> dict[str, Range]:
        if self.level != "pte":
            return {}
        dims = Dims(program.signature().inputs)
        bounded = {name for name, (low, high) in given.items() if low < high}
        return {
            name: dims.usual_range(name, low)
            for name, (low, high) in program.ranges().items()
            if high is None and name not in bounded
        }

    def next_fix(self, program: Program, tried: Sequence[str]) -> tuple[str, str] | None:
        if program.level == "onnx" and "to-onnx" in tried and "optimize" not in tried:
            return "optimize", "a conversion leaves casts, sequences and constants to fold"
        if program.level == "pte":
            return None
        findings = self.findings(program)
        for fix in in_order(fix for finding in findings for fix in finding.problem.fixes):
            if pass_name(fix) not in (*tried, *NEVER_PICKED, _WORKAROUNDS):
                return fix, str(next(finding for finding in findings if fix in finding.problem.fixes))
        return None

    def last_fix(self, program: Program) -> tuple[str, str] | None:
        needing = (each for each in self.findings(program) if _WORKAROUNDS in each.problem.fixes)
        return next(((_WORKAROUNDS, str(each)) for each in needing), None) if self.name == "webgpu" else None

    def accept(self, state: RunState, written: Program, stage: Stage) -> None:
        assessment = self.assess(written, verified=state.verifier is not None)
        picked = [each.name for each in state.stages if "picked_for" in each.figures]
        stage.figures["target"] = assessment.to_json() | {"picked": picked}
        if failing := assessment.having("fail"):
            raise CheckError(f"it would not run on {self.name}:\n{_listing(failing)}\n{_advice(failing)}")
        if self.runs and state.verifier is not None:
            runs = running.run_on(self.name, written, state.verifier.baseline.samples_for_target())
            assessment = replace(assessment, ran=True, runs=runs)
            stage.figures["target"] |= assessment.to_json()
        stage.notes.append(f"fit for {self.name}: {assessment.basis()}")
        if (slow := assessment.having("fallback")) and self.level == "onnx":  # to-pte has listed its own
            stage.notes.append(f"falls back: {summary(slow)}")


def _advice(failing: Sequence[Finding]) -> str:
    named = in_order(fix for each in failing for fix in each.problem.fixes if pass_name(fix) in NEVER_PICKED)
    if not named:
        return "No lossless pass removes that. Change the options of the pass that made it, or cut it out."
    what = "values" if all(pass_name(fix) in LOSSY for fix in named) else "values or the interface"
    return f"Name {' and '.join(named)} among the passes; one that changes {what} is never picked for you."


def _listing(findings: Sequence[Finding]) -> str:
    lines = [f"  {each}, at {each.places[0]}" if each.places else f"  {each}" for each in findings[:_SHOWN]]
    if len(findings) > _SHOWN:
        lines.append(f"  and {len(findings) - _SHOWN} more")
    return "\n".join(lines)


def summary(findings: Sequence[Finding]) -> str:
    return ", ".join(f"{each.subject} {len(each.places)}" for each in findings)
