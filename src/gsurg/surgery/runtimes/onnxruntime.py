"""Executes ONNX models: in onnxruntime, or in onnx.reference where onnxruntime cannot."""

import itertools
import re
import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
from gsurg.surgery.runtimes.session import ModelFile, Session
from gsurg.surgery.storage.scratch import Scratch

ONNXRUNTIME, REFERENCE = "onnxruntime", "onnx.reference"
_STORING = threading.Lock()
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
        self._models = itertools.count()

    @property
    def data_file(self) -> Path:
        return self._scratch.path / self._name

    def model_file(self, proto: onnx.ModelProto, skeleton: Skeleton) -> Path:
        """Write a variation of the skeleton as a file that a runtime can load, and return its path."""
        try:
            with _STORING, self.data_file.open("ab") as file:
                for stand_in in stand_ins(proto):
                    tensor = skeleton.weight(stand_in)
                    if id(tensor) not in self._offsets:
                        self._offsets[id(tensor)] = tensor, write.append(file, tensor)
                    point_at(stand_in, self._name, self._offsets[id(tensor)][1], tensor.nbytes)
            path = self._scratch.path / f"{self._name}-{next(self._models)}.onnx"
            path.write_bytes(proto.SerializeToString())
        except OSError as error:
            raise InputError(
                f"cannot write the weights to the temporary folder to run them: {error.strerror}. "
                "Free some space, or set TMPDIR to another folder."
            ) from error
        return path


@dataclass(frozen=True)
class OnnxRuntime:
    is_literal: bool
    """False turns on onnxruntime's default optimizations, as a user's program has them."""
    provider: providers.Provider | None = None
    threads: int | None = None
    """Set for timing, which also needs memory to be reused as a user's program does."""
    is_in_process = True
    name = ONNXRUNTIME

    def prepare(self) -> None:
        pass

    def load(self, file: ModelFile) -> Session:
        return OnnxSession(self, file)


LITERAL, SHIPPED = OnnxRuntime(is_literal=True), OnnxRuntime(is_literal=False)


class OnnxSession:
    def __init__(self, runtime: OnnxRuntime, file: ModelFile) -> None:
        self._runtime, self._file, self._name = runtime, file, ONNXRUNTIME
        self._has_run = False
        try:
            self._run = self._load()
        except Exception as error:
            self._fall_back(error, "onnxruntime cannot load it")

    def __call__(self, feeds: Mapping[str, Any]) -> Arrays:
        file = self._file
        taken = {name: value for name, value in feeds.items() if name in file.inputs}
        names = list(dict.fromkeys(file.outputs.values()))
        try:
            run = self._load() if file.is_seeded else self._run
            results = dict(zip(names, run(names, taken), strict=True))
        except InputError:
            raise
        except Exception as error:
            failure = RunError(f"{self._name} fails: {cause(error)}")
            # A session that has run is right for the model, whatever it says about one odd input.
            if self._has_run or self._name == REFERENCE or not _UNSUPPORTED.search(str(error)):
                raise failure from error
            self._fall_back(error, "onnxruntime fails")
            return self(feeds)
        self._has_run = True
        file.ran_in(self._name)
        return {name: results[output] for name, output in file.outputs.items()}

    def _load(self) -> _Run:
        if self._name == REFERENCE:
            return _reference(self._file.path)
        session = _inference_session(self._runtime, self._file)
        has_loop = "Loop" in self._file.operators
        return cast(_Run, partial(_run_within, self._file.loop_seconds, session) if has_loop else session.run)

    def _fall_back(self, error: Exception, what: str) -> None:
        failure = RunError(f"{what}: {cause(error)}")
        if self._runtime.provider or not self._file.may_fall_back():
            raise failure from error
        self._name = REFERENCE
        try:
            self._run = self._load()
        except Exception:
            self._name = ONNXRUNTIME
            raise failure from error


def deployed(path: Path, threads: int | None) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads or 0
    try:
        session = onnxruntime.InferenceSession(str(path), options, providers=[providers.CPU])
    except Exception as error:
        raise RunError(cause(error)) from error
    names = [output.name for output in session.get_outputs()]

    def run(feeds: Mapping[str, Any]) -> Arrays:
        try:
            return dict(zip(names, session.run(names, dict(feeds)), strict=True))
        except Exception as error:
            raise RunError(cause(error)) from error

    return run


def _inference_session(runtime: OnnxRuntime, file: ModelFile) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors arrive as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Several sessions are alive at once, and an arena would hold each one's peak until it ends.
    options.enable_cpu_mem_arena, options.intra_op_num_threads = bool(runtime.threads), runtime.threads or 0
    # Planning memory takes time quadratic in nodes, and pays only when one shape is run many times.
    options.enable_mem_pattern = False
    if runtime.is_literal:
        options.enable_mem_reuse = False
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if file.gives_sizes:  # by default those nodes may run last, and keep every tensor that they measure
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        # Prepacking copies each weight. MatMulNBits needs it to round its activations as it will for a user.
        if "MatMulNBits" not in file.operators:
            options.add_session_config_entry("session.disable_prepacking", "1")
    if runtime.provider:
        return runtime.provider.load(file.path, options)
    return onnxruntime.InferenceSession(str(file.path), options, providers=[providers.CPU])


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


def cause(error: Exception) -> str:
    """Put an error of onnxruntime on one line, without its places in C++."""
    return brief(Exception(_NOISE.sub("", str(error))))
