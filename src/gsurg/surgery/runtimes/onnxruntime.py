"""Executes ONNX models: in onnxruntime, or in onnx.reference where onnxruntime cannot."""

import re
import threading
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import onnx_ir as ir

from gsurg.surgery.errors import InputError, RunError, brief
from gsurg.surgery.formats.onnx import limits, write
from gsurg.surgery.formats.onnx.skeleton import Skeleton, point_at, stand_ins
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes import providers
from gsurg.surgery.storage.scratch import Scratch

ONNXRUNTIME, REFERENCE = "onnxruntime", "onnx.reference"
_Run = Callable[[list[str], Arrays], list[Any]]
# The last two are about bfloat16, which onnxruntime cannot take from NumPy or give to it.
_UNSUPPORTED = re.compile(
    r"not[ _](yet )?(supported|implemented)|unsupported|converted to MLDataType|corresponding Numpy type",
    re.IGNORECASE,
)
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:|\S*/\S+\.(cc|h):\d+ (.*?\)( const)? )?"
)


class WeightStore:
    """One temporary data file for all stages, so that each weight is written once and mapped, not copied."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._name = f"weights-{id(self)}"
        self._offsets: dict[int, tuple[ir.TensorProtocol, int]] = {}
        self._models = 0

    def model_file(self, proto: onnx.ModelProto, skeleton: Skeleton) -> Path:
        """Writes a variation of the skeleton where a runtime can load it."""
        try:
            with (self._scratch.path / self._name).open("ab") as file:
                for stand_in in stand_ins(proto):
                    tensor = skeleton.weight(stand_in)
                    if id(tensor) not in self._offsets:
                        self._offsets[id(tensor)] = tensor, write.append(file, tensor)
                    point_at(stand_in, self._name, self._offsets[id(tensor)][1], tensor.nbytes)
            self._models += 1
            path = self._scratch.path / f"{self._name}-{self._models}.onnx"
            path.write_bytes(proto.SerializeToString())
        except OSError as error:
            raise InputError(
                f"cannot write the weights to the temporary folder to run them: {error.strerror}. "
                "Free some space, or set TMPDIR to another folder."
            ) from error
        return path


class OnnxSession:
    def __init__(
        self,
        path: Path,
        inputs: set[str],
        outputs: Mapping[str, str],
        *,
        optimize: bool,
        fallback: Callable[[], bool],
        seeded: bool,
        prepack: bool = False,
        seconds: float | None = None,
    ) -> None:
        self._path, self._inputs, self._outputs = path, inputs, outputs
        self._optimize, self._seeded = optimize, seeded
        self._fallback, self._prepack, self._seconds = fallback, prepack, seconds
        self.runtime = ONNXRUNTIME
        try:
            self._run = self._load()
        except Exception as error:
            self._fall_back(error, "onnxruntime cannot load it")

    def __call__(self, feeds: Mapping[str, Any]) -> Arrays:
        taken = {name: value for name, value in feeds.items() if name in self._inputs}
        names = list(dict.fromkeys(self._outputs.values()))
        try:
            run = self._load() if self._seeded else self._run
            results = dict(zip(names, run(names, taken), strict=True))
        except InputError:
            raise
        except Exception as error:
            if self.runtime == REFERENCE or not _UNSUPPORTED.search(str(error)):
                raise RunError(f"{self.runtime} fails: {_cause(error)}") from error
            self._fall_back(error, "onnxruntime fails")
            return self(feeds)
        return {name: results[output] for name, output in self._outputs.items()}

    def _load(self) -> _Run:
        if self.runtime == REFERENCE:
            return _reference(self._path)
        session = load_in_onnxruntime(self._path, optimize=self._optimize, prepack=self._prepack)
        return cast(
            _Run, session.run if self._seconds is None else partial(_run_within, self._seconds, session)
        )

    def _fall_back(self, error: Exception, what: str) -> None:
        failure = RunError(f"{what}: {_cause(error)}")
        if (self._optimize and providers.CHOSEN.get()) or not self._fallback():
            raise failure from error
        self.runtime = REFERENCE
        try:
            self._run = self._load()
        except Exception:
            self.runtime = ONNXRUNTIME
            raise failure from error


def load_in_onnxruntime(path: Path, *, optimize: bool, prepack: bool = False) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors arrive as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Several sessions are alive at once, and an arena would hold each one's peak until it ends.
    options.enable_cpu_mem_arena = False
    # Planning memory takes time quadratic in nodes, and pays only when one shape is run many times.
    options.enable_mem_pattern = False
    options.enable_mem_reuse = optimize
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if not (optimize or prepack):
        options.add_session_config_entry("session.disable_prepacking", "1")
    if optimize and (provider := providers.CHOSEN.get()):
        return provider.load(path, options)
    return onnxruntime.InferenceSession(str(path), options, providers=[providers.CPU])


def _run_within(seconds: float, session: Any, names: list[str], feeds: Arrays) -> Any:
    import onnxruntime

    options = onnxruntime.RunOptions()
    timer = threading.Timer(seconds, setattr, (options, "terminate", True))
    timer.start()
    try:
        return session.run(names, feeds, options)
    except Exception as error:
        if options.terminate:
            raise InputError(
                f"a Loop in the model did not end within {seconds:.0f} s. Give --inputs on which it ends, "
                f"or set {limits.LOOP_SECONDS} to allow more."
            ) from error
        raise
    finally:
        timer.cancel()


def _reference(path: Path) -> _Run:
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(onnx.load(path))

    def run(names: list[str], feeds: Arrays) -> list[Any]:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return [
                r if isinstance(r, list) or r is None else np.asarray(r) for r in evaluator.run(names, feeds)
            ]

    return run


def _cause(error: Exception) -> str:
    return brief(Exception(_NOISE.sub("", str(error))))
