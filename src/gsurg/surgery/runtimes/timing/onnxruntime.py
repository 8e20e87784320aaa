"""Times an ONNX file on onnxruntime's CPU provider, with its default optimizations."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from gsurg.host.live import Live
from gsurg.host.steps import run_step
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.timing.runtime import OperatorTime, TimedRuntime

# The nodes inside these have events of their own, and would count twice.
_CONTROL_FLOW = ("If", "Loop", "Scan")


class TimedOnnxRuntime(TimedRuntime):
    name = f"onnxruntime {onnxruntime.__version__}"

    def load(self) -> Callable[[], object]:
        return self._runner(
            {part: self._session(path, onnxruntime.SessionOptions()) for part, path in self._files()}
        )

    def operators(self, runs: int, folder: Path) -> dict[str, OperatorTime]:
        sessions = {}
        for part, path in self._files():
            options = onnxruntime.SessionOptions()
            options.enable_profiling, options.profile_file_prefix = True, str(folder / f"profile-{part}")
            sessions[part] = self._session(path, options)
        run = self._runner(sessions)
        for _ in range(1 + runs):
            run()

        seconds = defaultdict(list)
        for session in sessions.values():
            trace = json.loads(Path(session.end_profiling()).read_text("utf-8", "replace"), strict=False)
            calls = sorted(event["ts"] for event in trace if event["name"] == "model_run")
            for event in trace:
                if event["name"].endswith("_kernel_time") and event["ts"] >= calls[len(calls) // (1 + runs)]:
                    seconds[event["args"]["op_name"]].append(event["dur"] / 1e6)
        return {
            op: OperatorTime(len(s) / runs, sum(s) / runs)
            for op, s in seconds.items()
            if op not in _CONTROL_FLOW
        }

    def _files(self) -> list[tuple[str, Path]]:
        return [("step", self._path)]

    def _runner(self, sessions: Mapping[str, Any]) -> Callable[[], object]:
        return partial(sessions["step"].run, None, self._feeds)

    def _session(self, path: Path, options: Any) -> Any:
        options.log_severity_level = 4
        options.intra_op_num_threads = self._threads or 0
        # Its threads would go on spinning after a run, into the time of the next model.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


class TimedStream(TimedOnnxRuntime):
    """Runs a streaming model as `generate` does."""

    def __init__(self, path: Path, feeds: Arrays, threads: int | None, plan: Mapping[str, Any]) -> None:
        super().__init__(path, feeds, threads)
        self._plan = plan

    def _files(self) -> list[tuple[str, Path]]:
        first = self._plan["first"]
        return super()._files() + ([("first", self._path.with_name(first["file"]))] if first else [])

    def _runner(self, sessions: Mapping[str, Any]) -> Callable[[], object]:
        names = {part: [each.name for each in session.get_outputs()] for part, session in sessions.items()}

        def run_graph(part: str, feeds: Arrays) -> Arrays:
            return dict(zip(names[part], sessions[part].run(None, feeds), strict=True))

        def run() -> object:
            started = time.perf_counter()
            pieces = Live({"before": [], "after": [], "stream": self._plan}, run_graph, run_step).generate(
                self._feeds
            )
            next(pieces)
            self.first_output = time.perf_counter() - started
            return list(pieces)

        return run
