"""Times an ONNX file on a runtime in another process, such as a browser. Passing the tensors there counts too."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gsurg.surgery.errors import RunError
from gsurg.surgery.formats.onnx import read
from gsurg.surgery.graph.onnx.graphs import name_of
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.session import ModelFile, Runtime, Session
from gsurg.surgery.runtimes.timing.runtime import OperatorTime, TimedRuntime


class TimedElsewhere(TimedRuntime):
    def __init__(
        self, path: Path, feeds: Arrays, threads: int | None, plan: Mapping[str, Any] | None, runtime: Runtime
    ) -> None:
        super().__init__(path, feeds, threads, plan)
        self._runtime, self.name = runtime, runtime.name

    def load(self) -> Callable[[], object]:
        return self._runner({part: self._session(path) for part, path in self._files().items()})

    def operators(self, runs: int, folder: Path) -> dict[str, OperatorTime]:
        raise RunError(f"{self.name} gives no profile")

    def _session(self, path: Path) -> Session:
        model, sources = read.read(path)
        file = ModelFile(
            path,
            {name_of(value) for value in model.graph.inputs},
            {name_of(value): name_of(value) for value in model.graph.outputs},
            data_files=[source.path for source in sources[1:]],
        )
        return self._runtime.load(file)
