"""Times each node of an ONNX model with onnxruntime's profiler."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes import providers
from gsurg.surgery.runtimes.onnxruntime import ONNXRUNTIME, cause
from gsurg.surgery.runtimes.session import ModelFile, Session

_KERNEL = "_kernel_time"


def kernel_events(session: Any, warm_runs: int) -> Iterator[dict[str, Any]]:
    """End a session's profile, and yield an event for each node that ran, but not in the run that warmed up."""
    trace = json.loads(Path(session.end_profiling()).read_text("utf-8", "replace"), strict=False)
    calls = sorted(event["ts"] for event in trace if event["name"] == "model_run")
    start = calls[len(calls) // (1 + warm_runs)] if calls else 0
    return (event for event in trace if event["name"].endswith(_KERNEL) and event["ts"] >= start)


@dataclass
class Profiler:
    """A runtime that folds constants but keeps nodes apart, since fused ones have no names of the model's."""

    _sessions: list[Any] = field(default_factory=list)
    is_literal = False
    is_in_process = True
    name = ONNXRUNTIME

    def prepare(self) -> None:
        pass

    def load(self, file: ModelFile) -> Session:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.enable_profiling, options.profile_file_prefix = True, f"{file.path}.profile"
        try:
            session = onnxruntime.InferenceSession(str(file.path), options, providers=[providers.CPU])
        except Exception as error:
            raise RunError(cause(error)) from error
        self._sessions.append(session)

        def run(feeds: Mapping[str, Any]) -> Arrays:
            taken = {name: each for name, each in feeds.items() if name in file.inputs}
            try:
                return dict(zip(file.outputs, session.run(list(file.outputs.values()), taken), strict=True))
            except Exception as error:
                raise RunError(cause(error)) from error

        return run

    def microseconds(self) -> Counter[str]:
        """Add up each node's time, by its name, in the second of two runs."""
        totals = Counter[str]()
        for session in self._sessions:
            for event in kernel_events(session, 1):
                totals[event["name"].removesuffix(_KERNEL)] += event["dur"]
        return totals
