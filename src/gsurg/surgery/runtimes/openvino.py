"""Runs ONNX files in OpenVINO on the CPU, in a process of its own, where a crash ends only that run."""

import atexit
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

from gsurg.surgery.errors import Crash, RunError, brief
from gsurg.surgery.extras import require
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.session import ModelFile, Session
from gsurg.surgery.worker import Worker

# Where the processor has them, OpenVINO would otherwise compute in bfloat16, and round activations to 8 bits.
_EXACT = {"EXECUTION_MODE_HINT": "ACCURACY"}


@dataclass(frozen=True)
class OpenVino:
    is_literal = False
    is_in_process = False

    @property
    def name(self) -> str:
        return f"OpenVINO {metadata.version('openvino')}"

    def prepare(self) -> None:
        require("openvino", "running in OpenVINO")

    def load(self, file: ModelFile) -> Session:
        self.prepare()
        self._ask("does not load it", file.path, None)

        def run(feeds: Mapping[str, Any]) -> Arrays:
            taken = {name: each for name, each in feeds.items() if name in file.inputs}
            results = self._ask("fails", file.path, taken)
            file.ran_in(self.name)
            return {name: results[output] for name, output in file.outputs.items()}

        return run

    def _ask(self, failure: str, path: Path, feeds: Arrays | None) -> Arrays:
        try:
            return _worker().call(_run, path, feeds)
        except (Crash, RunError) as error:
            raise RunError(f"{self.name} {failure}: {error}") from error


@cache
def _worker() -> Worker:
    worker = Worker(nullcontext)
    atexit.register(worker.close)
    return worker


def _run(_: None, path: Path, feeds: Arrays | None) -> Arrays:
    """Load a file, and run it if there are feeds. This is the child's side."""
    try:
        model = _compiled(path, path.stat().st_mtime_ns)
        if feeds is None:
            return {}
        taken = {port: feeds[name] for port in model.inputs for name in port.get_names() if name in feeds}
        return {name: array for port, array in model(taken).items() for name in port.get_names()}
    except RuntimeError as error:
        lines = (line for line in str(error).splitlines() if not line.startswith("Exception from"))
        raise RunError(brief(Exception(" ".join(lines)))) from None


@lru_cache(maxsize=3)
def _compiled(path: Path, version: int) -> Any:
    # Importing OpenVINO reports to its makers, unless this module is missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino.Core().compile_model(str(path), "CPU", _EXACT)
