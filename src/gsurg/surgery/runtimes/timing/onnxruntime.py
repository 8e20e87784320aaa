"""Times an ONNX file on onnxruntime's CPU provider, with its default optimizations."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime

from gsurg.surgery.runtimes.session import Session
from gsurg.surgery.runtimes.timing.by_node import kernel_events
from gsurg.surgery.runtimes.timing.runtime import OperatorTime, TimedRuntime

# The nodes inside these have events of their own, and would count twice.
_CONTROL_FLOW = ("If", "Loop", "Scan")


class TimedOnnxRuntime(TimedRuntime):
    name = f"onnxruntime {onnxruntime.__version__}"

    def load(self) -> Callable[[], object]:
        files = self._files().items()
        return self._runner(
            {part: _named(self._session(path, onnxruntime.SessionOptions())) for part, path in files}
        )

    def operators(self, runs: int, folder: Path) -> dict[str, OperatorTime]:
        sessions = {}
        for part, path in self._files().items():
            options = onnxruntime.SessionOptions()
            options.enable_profiling, options.profile_file_prefix = True, str(folder / f"profile-{part}")
            sessions[part] = self._session(path, options)
        run = self._runner({part: _named(session) for part, session in sessions.items()})
        for _ in range(1 + runs):
            run()

        seconds = defaultdict(list)
        for session in sessions.values():
            for event in kernel_events(session, runs):
                seconds[event["args"]["op_name"]].append(event["dur"] / 1e6)
        return {
            op: OperatorTime(len(s) / runs, sum(s) / runs)
            for op, s in seconds.items()
            if op not in _CONTROL_FLOW
        }

    def _session(self, path: Path, options: Any) -> Any:
        options.log_severity_level = 4
        options.intra_op_num_threads = self._threads or 0
        # Its threads would go on spinning after a run, into the time of the next model.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def _named(session: Any) -> Session:
    names = [each.name for each in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))
