"""`gsurg check`: lists what keeps a model file from running on a target, and the command that fixes it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gsurg import targets
from gsurg.surgery.errors import CheckError, InputError, RunError
from gsurg.surgery.graph.dims import spell_ranges
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.job import Job
from gsurg.surgery.run.report import Listener, Stage
from gsurg.surgery.run.state import RunState
from gsurg.surgery.runtimes import providers
from gsurg.surgery.runtimes.onnxruntime import OnnxRuntime
from gsurg.surgery.samples.sampler import Sampler
from gsurg.surgery.shell import command_line
from gsurg.surgery.storage import meta
from gsurg.surgery.storage.scratch import Scratch
from gsurg.surgery.verify.verdict import BrokenPromise
from gsurg.targets import running
from gsurg.targets.findings import (
    LOSSY,
    NEVER_PICKED,
    Assessment,
    Finding,
    Place,
    Problem,
    in_order,
    of_model,
    pass_name,
)
from gsurg.targets.target import Target

_LAST_OPSET = re.compile(r"ai\.onnx is till opset (\d+)")


def check(job: Job, name: str, listener: Listener) -> dict[str, Any]:
    """Assess the job's model for the target `name`, and return the result as JSON."""
    assert job.path is not None
    target = Target(name, run=job.settings.runs_on(name))
    listener.working(f"checking {job.path} for {name}")
    with Scratch() as scratch:
        program = load_program(job.path, scratch, trust_pt2=job.settings.trust_pt2)
        inherited = meta.inherited_steps(job.path)[0] if job.settings.samples.inputs else None
        sampler = Sampler(program, job.settings.samples, inherited=inherited)
        assumed = target.assumed_dims(program, job.settings.samples.dims) if program.level == "aten" else {}
        if program.level == "aten":
            assessment, passes = _rehearse(job, name, spell_ranges(assumed), listener)
        else:
            assessment = _assess_file(sampler, program, target)
            passes = in_order(fix for each in assessment.findings for fix in each.problem.fixes[:1])

    words = ["gsurg", "apply", str(job.path), *(word for each in passes for word in ("--pass", each))]
    for dim in spell_ranges({**job.settings.samples.dims, **assumed}):
        words += ["--dim", dim]
    if job.settings.trust_pt2:
        words.append("--trust-pt2")
    output = job.path.with_name(f"{job.path.stem}.{name}{targets.SUFFIXES[name]}")
    words += ["--target", name, *(["--run"] if job.settings.run else []), "-o", str(output)]
    failing, basis = (each.problem for each in assessment.having("fail")), assessment.basis()
    return {
        "model": str(job.path),
        **assessment.to_json(),
        "basis": f"converted with the fixes, and then {basis}" if program.level == "aten" else basis,
        "passes": passes,
        "lossy": [each for each in passes if pass_name(each) in LOSSY],
        "unfixed": sum(not problem.fixes and problem.kind != "size" for problem in failing),
        "notes": sampler.notes,
        "command": command_line(words) if passes or program.level == "aten" else None,
    }


def _assess_file(sampler: Sampler, program: Program, target: Target) -> Assessment:
    assessment = target.assess(program, verified=False)
    if program.level == target.level and target.runs:
        return _run_file(sampler, program, assessment)
    if program.level != target.level or target.name not in ("cpu", "xnnpack"):
        return assessment
    try:
        run = program.session(runtime=OnnxRuntime(False, providers.choose(["cpu"])))
        cases = []
        try:
            cases = sampler.cases(program)
        except InputError:
            if not sampler.is_made_up:  # some models run on real inputs only, which is no fault
                raise
        for case in cases:
            run(case.sample.feeds)
        return replace(assessment, ran=bool(cases))
    except RunError as error:
        fixes = [f"set-opset:{opset}" for opset in _LAST_OPSET.findall(str(error))]
        refusal = [] if assessment.having("fail") else [of_model("fail", "run", str(error), *fixes)]
        return replace(assessment, findings=[*refusal, *assessment.findings], ran=True)


def _run_file(sampler: Sampler, program: Program, assessment: Assessment) -> Assessment:
    samples = [case.sample for case in sampler.cases(program) if case.sample.decides]
    try:
        return replace(assessment, ran=True, runs=running.run_on(assessment.target, program, samples))
    except BrokenPromise as error:
        finding = Finding(error.row.op if error.row else "the model", Problem("fail", "run", str(error)))
        if error.row:
            finding.places.append(Place(error.row.name, error.row.scope, error.row.source))
            # The table may know this very fault, and its fix.
            known = (each.problem.fixes for each in assessment.having("fail") if each.subject == error.row.op)
            finding.problem = replace(finding.problem, fixes=next(known, ()))
        source = " and ".join(each.name for each in running.RUNTIMES[assessment.target])
        return replace(assessment, findings=[finding, *assessment.findings], source=source, ran=True)


def _rehearse(job: Job, name: str, assumed: list[str], listener: Listener) -> tuple[Assessment, list[str]]:
    """Convert a torch program for the target in memory, since its problems show only on the way."""
    from gsurg.surgery.run import runner

    target = _Rehearsed(name, run=job.settings.runs_on(name))
    if assumed:
        reason = "it names no largest size, which ExecuTorch plans its memory for"
        target.met.append(of_model("fail", "size", f"{reason}. Give --dim {assumed[0]} or so"))
    try:
        settings = replace(job.settings, verify=target.runs or name in ("cpu", "xnnpack"))
        runner.run(replace(job, target=target, settings=settings), listener)
    except CheckError as error:
        target.met.append(of_model("fail", "run", str(error).partition("\nNo model was written")[0]))
    left = target.left or Assessment(name, [], target.source())
    lossy = in_order(
        fix for each in left.findings for fix in each.problem.fixes if pass_name(fix) in NEVER_PICKED
    )
    stays = {each.subject for each in left.findings}
    fixed = [each for each in target.met if each.problem.severity == "fail" or each.subject not in stays]
    return replace(left, findings=[*fixed, *left.findings]), [*target.picked, *lossy]


class _Rehearsed(Target):
    """A target that records the findings that it picks fixes for, and those that are left at the end."""

    def __init__(self, name: str, *, run: bool) -> None:
        super().__init__(name, run=run)
        self.met: list[Finding] = []
        self.picked: list[str] = []
        self.left: Assessment | None = None

    def next_fix(self, program: Program, tried: Sequence[str]) -> tuple[str, str] | None:
        fix = super().next_fix(program, tried)
        if fix is not None:
            self.picked.append(fix[0])
        if fix is not None and pass_name(fix[0]) != "optimize":
            seen = {(each.subject, each.problem) for each in self.met}
            found = (each for each in self.findings(program) if each.problem.fixes)
            self.met += [each for each in found if (each.subject, each.problem) not in seen]
        return fix

    def last_fix(self, program: Program) -> tuple[str, str] | None:
        if fix := super().last_fix(program):
            self.picked.append(fix[0])
            self.met += [each for each in self.findings(program) if fix[0] in each.problem.fixes]
        return fix

    def accept(self, state: RunState, written: Program, stage: Stage) -> None:
        left = self.assess(written, verified=state.verifier is not None)
        for finding in left.findings:  # the lossless fixes have all been tried
            fixes = tuple(fix for fix in finding.problem.fixes if pass_name(fix) in NEVER_PICKED)
            finding.problem = replace(finding.problem, fixes=fixes)
        self.left = left
        if self.runs and state.verifier is not None and not left.having("fail"):
            runs = running.run_on(self.name, written, state.verifier.baseline.samples_for_target())
            self.left = replace(left, ran=True, runs=runs)
