"""Times a `.pte` file in ExecuTorch's runtime."""

import copy
import itertools
import timeit
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from executorch import runtime, version
from executorch.exir import schema

from gsurg.surgery.graph.aten.arrays import to_tensor
from gsurg.surgery.private_api.executorch import deserialize_pte_binary, serialize_pte_binary, set_threads
from gsurg.surgery.runtimes.executorch import operator_of
from gsurg.surgery.runtimes.timing.runtime import OperatorTime, TimedRuntime

# Extra calls of an operator: more lift its time further above the noise, and take longer.
_REPEATS = 4


class TimedExecuTorch(TimedRuntime):
    name = f"ExecuTorch {version.__version__}"

    def load(self) -> Callable[[], object]:
        if self._threads:
            set_threads(self._threads)
        return self._bound(self._path, "forward")

    def operators(self, runs: int, folder: Path) -> dict[str, OperatorTime]:
        """Measure what it costs to repeat each operator's calls, since the published runtime has no profiler."""
        file = deserialize_pte_binary(self._path.read_bytes())
        plan = next(each for each in file.program.execution_plan if each.name == "forward")
        names = [operator_of(plan, each.instr_args) for each in plan.chains[0].instructions]
        calls = Counter(filter(None, names))
        file.program.execution_plan = [plan, *(_repeating(plan, op, names) for op in calls)]
        variants = folder / "repeating.pte"
        with variants.open("wb") as stream:
            serialize_pte_binary(file, extract_delegate_segments=True).write_to_file(stream)

        plain, found = self.load(), {}
        for op, count in calls.items():
            repeating = self._bound(variants, _method_for(op))
            pairs = [[timeit.timeit(run, number=1) for run in (repeating, plain)] for _ in range(1 + runs)]
            longer, usual = map(min, zip(*pairs, strict=True))
            found[op] = OperatorTime(count, max(longer - usual, 0) / _REPEATS)
        return found

    def _bound(self, path: Path, method: str) -> Callable[[], object]:
        program = runtime.Runtime.get().load_program(path)
        return partial(program.load_method(method).execute, [to_tensor(a) for a in self._feeds.values()])


def _method_for(op: str) -> str:
    return f"repeating {op}"


def _repeating(plan: Any, op: str, names: Sequence[str]) -> Any:
    """Copy a method so that it repeats each call of `op`. `names` holds the operator of each instruction."""
    counts = [1 + _REPEATS if name == op else 1 for name in names]
    moved_to = [0, *itertools.accumulate(counts)]
    instructions = []
    for instruction, count in zip(plan.chains[0].instructions, counts, strict=True):
        if isinstance(jump := instruction.instr_args, schema.JumpFalseCall):
            jump = replace(jump, destination_instruction=moved_to[jump.destination_instruction])
            instruction = replace(instruction, instr_args=jump)
        instructions += [instruction] * count
    chain = replace(plan.chains[0], instructions=instructions)
    return replace(plan, name=_method_for(op), chains=[chain], delegates=copy.deepcopy(plan.delegates))
