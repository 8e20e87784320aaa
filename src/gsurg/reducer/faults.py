"""The two ways to tell whether a candidate shows the fault: the user's command, or a run on a target."""

import subprocess
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import onnx.parser

from gsurg.reducer.candidate import Candidate, gist, inputs_path
from gsurg.surgery.errors import CheckError, InputError, RunError
from gsurg.surgery.programs.onnx import OnnxProgram
from gsurg.surgery.runtimes.session import Runtime
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.shell import quoted
from gsurg.surgery.storage.scratch import Scratch
from gsurg.surgery.verify.on_target import TargetCheck
from gsurg.surgery.verify.verdict import BrokenPromise

_NOT_STARTED = (126, 127, 9009)
"""The exit codes of sh, and of cmd, for a command that they cannot find or run."""
_HARMLESS = (
    """<ir_version: 8, opset_import: ["": 17]> g (float[1,2,4] x) => (float[1,2,4] y) {{ y = {}(x) }}"""
)
"""A model of one operator. A command that fails even on these is broken, and would reduce any model to nothing."""


class Fault(Protocol):
    calls: int
    symptom: str
    """What the last candidate that failed did."""

    def find_in(self, originals: Sequence[Candidate]) -> Candidate:
        """Return the first of `originals`, the whole model on each sample, that fails. Raises Error if none does."""

    def shows_in(self, candidate: Candidate) -> bool: ...


class FailingCommand:
    def __init__(self, command: str) -> None:
        if "{}" not in command:
            raise InputError("--check needs {} where the model's path goes, as in 'python fails.py {}'.")
        self._command = command
        self.calls, self.symptom = 0, ""

    def find_in(self, originals: Sequence[Candidate]) -> Candidate:
        with Scratch() as scratch:
            programs = (
                OnnxProgram.from_memory(onnx.parser.parse_model(_HARMLESS.format(op)), scratch)
                for op in ("Abs", "Neg")
            )
            feeds = {"x": np.linspace(-1, 1, 8, dtype=np.float32).reshape(1, 2, 4)}
            if all(self.shows_in(Candidate(each, feeds)) for each in programs):
                raise InputError(
                    f"--check fails on a harmless model of one node too ({self.symptom}). Make it fail only on "
                    "the fault, and have it read each model's inputs from the .inputs.npz file beside it."
                )
        if (found := next(filter(self.shows_in, originals), None)) is None:
            raise CheckError("--check does not fail on the whole model. It must exit non-zero on the fault.")
        return found

    def shows_in(self, candidate: Candidate) -> bool:
        self.calls += 1
        with Scratch() as scratch:
            candidate.save(path := scratch.path / "candidate.onnx")
            command = self._command.replace("{}", quoted(str(path)))
            done = subprocess.run(
                command,
                shell=True,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        last_line = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        if done.returncode in _NOT_STARTED:
            raise InputError(f"--check does not start: {last_line}. Check the command's name.")
        if done.returncode:
            said = last_line.replace(str(path), "{}").replace(str(inputs_path(path)), "its inputs")
            self.symptom = f"exit {done.returncode}{f': {said}' if said else ''}"
        return bool(done.returncode)


class FaultOnTarget:
    """Holds on to the runtime and the kind of failure that it met first, so that no other fault takes over."""

    def __init__(self, runtimes: Sequence[Runtime], min_snr: float) -> None:
        self._runtimes, self._min_snr = runtimes, min_snr
        self._wanted: tuple[Runtime, str] | None = None
        self.calls, self.symptom = 0, ""

    def find_in(self, originals: Sequence[Candidate]) -> Candidate:
        for runtime in self._runtimes:
            for candidate in originals:
                if candidate.cpu_error is None and (error := self._error(candidate, runtime)):
                    self._wanted, self.symptom = (runtime, _kind(error)), str(error)
                    return candidate
        if all(each.cpu_error for each in originals):
            raise InputError(
                "the model does not run on the CPU, which --run compares with. Use --check instead."
            )
        names = " and ".join(each.name for each in self._runtimes)
        raise CheckError(f"the model is right in {names}. Give the --inputs on which it is wrong.")

    def shows_in(self, candidate: Candidate) -> bool:
        assert self._wanted is not None
        error = self._error(candidate, self._wanted[0])
        if error is None or _kind(error) != self._wanted[1]:
            return False
        self.symptom = str(error)
        return True

    def _error(self, candidate: Candidate, runtime: Runtime) -> BrokenPromise | None:
        self.calls += 1
        check = TargetCheck(candidate.program, runtime, self._min_snr, traces=False)
        try:
            check.run([Sample("its inputs", candidate.feeds)])
        except BrokenPromise as error:
            return error
        except RunError:
            return None
        return None


def _kind(error: BrokenPromise) -> str:
    return "a wrong value" if error.first else gist(error)
