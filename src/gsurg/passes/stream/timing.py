"""A model's receptive field, look-ahead and stride, for `gsurg info`."""

from pathlib import Path
from typing import Any

from gsurg.passes.stream import report
from gsurg.passes.stream.examples import NoTime
from gsurg.passes.stream.study import study
from gsurg.surgery.errors import Error, brief
from gsurg.surgery.graph.lineage import flatten
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.programs.program import Program
from gsurg.surgery.programs.streamed import StreamedProgram
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.samples.sampler import Sampler, stated_rate
from gsurg.surgery.storage import meta
from gsurg.surgery.storage.scratch import Scratch

_ALONG_TIME = ("Conv", "Pool", "LSTM", "GRU", "RNN", "STFT", "Col2Im")
"""Parts of the names of operators that work along time. A model with none has no timing worth measuring."""
_MOST_BYTES = 200e6
"""Measuring runs the model a few times, which on a larger one takes too long for a look at it."""


def timing(path: Path, rate: int | None) -> dict[str, Any] | None:
    """Return the figures, or under `problem` why there are none. Return None for a model with no time axis."""
    with Scratch() as scratch:
        program = load_program(path, scratch)
        try:
            found = (
                program.record["figures"]
                if isinstance(program, StreamedProgram)
                else _measured(program, path)
            )
        except NoTime:
            return None
        except Error as error:
            return {"problem": brief(error)}
    if found is None or "problem" in found:
        return found
    found = found | {"sample_rate": rate or found["sample_rate"] or stated_rate(program)}
    found["inputs"] = [report.in_milliseconds(port, found) for port in found["inputs"]]
    return found | {"is_streamed": bool(program.streaming()), "summary": report.summary(found)}


def _measured(program: Program, path: Path) -> dict[str, Any] | None:
    operators = {row.op for row in flatten(program.rows())}
    is_dynamic = any(
        not isinstance(dim, int) for port in program.signature().inputs for dim in port.shape or ()
    )
    if (
        not is_dynamic
        or "Loop" in operators
        or not any(part in op for op in operators for part in _ALONG_TIME)
    ):
        return None
    if program.size() > _MOST_BYTES:
        return {"problem": "a model this large is measured only by the pass stream"}
    plan = study(
        PassContext(program, Sampler(program), meta.inherited_steps(path)[0], lambda _: program), ()
    )[1]
    if not plan.is_worthwhile:
        count = len(report.in_the_way(plan))
        return {
            "problem": f"each output depends on the whole clip, through {count:,} nodes that the pass stream names"
        }
    return report.figures(plan, None)
