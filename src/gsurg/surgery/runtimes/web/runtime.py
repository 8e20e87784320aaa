"""Runs ONNX files in onnxruntime-web, through a process of Node.js that lasts as long as this one."""

import atexit
import itertools
import json
import struct
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.onnxruntime import cause
from gsurg.surgery.runtimes.session import ModelFile, Session
from gsurg.surgery.runtimes.web import setup

Entry = Literal["onnxruntime-web", "onnxruntime-web/webgpu"]
_serials = itertools.count()
_SIZES = struct.Struct("<II")
"""A message starts with the sizes of its JSON and of the tensors' bytes that follow that."""


@dataclass(frozen=True)
class WebRuntime:
    on_gpu: bool
    entry: Entry = "onnxruntime-web"
    """The package's entry points have different WebGPU back ends."""
    is_literal = False
    is_in_process = False

    @property
    def name(self) -> str:
        return f"{self.entry} {setup.VERSION} ({'WebGPU in Chromium' if self.on_gpu else 'wasm in Node.js'})"

    def prepare(self) -> None:
        _driver(self.on_gpu).start()

    def load(self, file: ModelFile) -> Session:
        # A path alone would not do as a name, since another model may be written there later.
        model: dict[str, Any] = {"entry": self.entry, "id": next(_serials), "model": str(file.path.resolve())}
        model["data"] = {each.name: str(each) for each in file.data_files}
        self._ask(model, {}, "does not load it")

        def run(feeds: Mapping[str, Any]) -> Arrays:
            taken = {name: each for name, each in feeds.items() if name in file.inputs}
            results = self._ask(model | {"fetch": list(dict.fromkeys(file.outputs.values()))}, taken, "fails")
            file.ran_in(self.name)
            return {name: results[output] for name, output in file.outputs.items()}

        return run

    def _ask(self, request: dict[str, Any], feeds: Arrays, failure: str) -> Arrays:
        answer, tensors = _driver(self.on_gpu).exchange(request, feeds)
        if "missing" in answer:
            raise InputError(
                f"--run cannot use WebGPU: {answer['missing']}. Set CHROMIUM to a current Chromium."
            )
        if "error" in answer:
            raise RunError(f"{self.name} {failure}: {cause(Exception(answer['error']))}")
        return tensors


class _Driver:
    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self.stop)

    def start(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            node, browser = setup.node(), [setup.chromium()] if self._on_gpu else []
            command = [node, str(Path(__file__).with_name("driver.mjs")), str(setup.package()), *browser]
            # In a session of its own, Ctrl-C does not reach it. It cleans up and ends when its input closes.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return self._process

    def stop(self) -> None:
        if self._process is not None:
            with suppress(subprocess.TimeoutExpired, OSError, ValueError):
                self._process.communicate(timeout=10)
            self._process.kill()
            self._process = None

    def exchange(self, request: dict[str, Any], feeds: Arrays) -> tuple[dict[str, Any], Arrays]:
        process, message = self.start(), _packed(request, feeds)
        assert process.stdin is not None and process.stdout is not None
        try:
            process.stdin.write(message)
            process.stdin.flush()
            header, size = _SIZES.unpack(process.stdout.read(_SIZES.size))
            return _unpacked(json.loads(process.stdout.read(header)), process.stdout.read(size))
        except (OSError, struct.error, ValueError):  # the last two mean that the answer is cut short
            self.stop()
            return {"error": "its process crashed, or ran out of memory"}, {}
        except BaseException:  # the answer that is on its way must not be taken for the next one's
            self.stop()
            raise


_driver = cache(_Driver)


def _packed(request: dict[str, Any], feeds: Arrays) -> bytes:
    for name, array in feeds.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise RunError(
                f"{name!r} is no tensor of numbers, and only those can be passed to onnxruntime-web"
            )
    listed = [[name, each.dtype.name, each.shape, each.nbytes] for name, each in feeds.items()]
    header, data = (
        json.dumps(request | {"tensors": listed}).encode(),
        [each.tobytes() for each in feeds.values()],
    )
    return b"".join([_SIZES.pack(len(header), sum(map(len, data))), header, *data])


def _unpacked(answer: dict[str, Any], data: bytes) -> tuple[dict[str, Any], Arrays]:
    tensors, offset = {}, 0
    for name, kind, dims, size in answer["tensors"]:
        tensors[name] = np.frombuffer(data[offset : offset + size], kind).reshape(dims).copy()
        offset += size
    return answer, tensors
