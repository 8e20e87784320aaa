"""Times an ONNX file on onnxruntime's CPU provider, with its default optimizations."""

import json
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from gsurg.surgery.runtimes.timing.runtime import OperatorTime, TimedRuntime

# The nodes inside these have events of their own, and would count twice.
_CONTROL_FLOW = ("If", "Loop", "Scan")


class TimedOnnxRuntime(TimedRuntime):
    name = f"onnxruntime {onnxruntime.__version__}"

    def load(self) -> Callable[[], object]:
        return partial(self._session(onnxruntime.SessionOptions()).run, None, self._feeds)

    def operators(self, runs: int, folder: Path) -> dict[str, OperatorTime]:
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        session = self._session(options)
        for _ in range(1 + runs):
            session.run(None, self._feeds)
        trace = json.loads(Path(session.end_profiling()).read_text("utf-8", "replace"), strict=False)

        warm = sorted(event["ts"] for event in trace if event["name"] == "model_run")[1]
        seconds = defaultdict(list)
        for event in trace:
            if event["name"].endswith("_kernel_time") and event["ts"] >= warm:
                seconds[event["args"]["op_name"]].append(event["dur"] / 1e6)
        return {
            op: OperatorTime(len(s) / runs, sum(s) / runs)
            for op, s in seconds.items()
            if op not in _CONTROL_FLOW
        }

    def _session(self, options: Any) -> Any:
        options.log_severity_level = 4
        options.intra_op_num_threads = self._threads or 0
        # Its threads would go on spinning after a run, into the time of the next model.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(str(self._path), options, providers=["CPUExecutionProvider"])
