"""Runs a `.pte` file in ExecuTorch's runtime."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from executorch.exir import schema

from gsurg.surgery.errors import RunError, brief
from gsurg.surgery.graph.aten.arrays import to_array, to_tensor
from gsurg.surgery.graph.ports import Arrays, Bounds, Signature
from gsurg.surgery.private_api.executorch import deserialize_pte_binary
from gsurg.surgery.runtimes.session import CONTINUES

_LOG_LINE = re.compile(r"^\[(?!program\.cpp|cpuinfo)[\w.]+:\d+\] (.+)$", re.MULTILINE)


class PteSession:
    """If `stateful`, each call loads the method again, and so starts from the stored buffers."""

    def __init__(
        self, data: bytes, signature: Signature, ranges: Mapping[str, Bounds], *, stateful: bool
    ) -> None:
        self._data, self._signature, self._ranges, self._stateful = data, signature, ranges, stateful
        self._load()

    def _load(self) -> None:
        with _explained():
            from executorch.runtime import Runtime

            self._program = Runtime.get().load_program(self._data)
            self._method = self._program.load_method("forward")

    def __call__(self, feeds: Mapping[str, Any]) -> Arrays:
        self._check_sizes(feeds)
        if self._stateful and CONTINUES not in feeds:
            self._load()
        with _explained():
            results = self._method.execute([to_tensor(feeds[port.name]) for port in self._signature.inputs])
        outputs = self._signature.outputs
        return {port.name: to_array(x) for port, x in zip(outputs, results[-len(outputs) :], strict=True)}

    def _check_sizes(self, feeds: Mapping[str, Any]) -> None:
        """Below its range, a program can take the whole process down."""
        for port in self._signature.inputs:
            for dim, size in zip(port.shape or (), feeds[port.name].shape, strict=False):
                low, high = self._ranges.get(str(dim), (0, None))
                if not low <= size <= (high or size):
                    raise RunError(f"{dim}={size} lies outside {low}..{high or ''}, for which it was lowered")


def operator_of(plan: Any, call: Any) -> str:
    """Name the kernel or delegate that an instruction of `plan` calls. Jumps and moves get an empty name."""
    if isinstance(call, schema.KernelCall):
        return str(plan.operators[call.op_index].name).removeprefix("aten::")
    return str(plan.delegates[call.delegate_index].id) if isinstance(call, schema.DelegateCall) else ""


def missing_kernels(data: bytes) -> list[str]:
    """List the operators of a `.pte` file that the installed runtime cannot run."""
    with _explained():
        from executorch.runtime import Runtime

        known = Runtime.get().operator_registry.operator_names
    plans = deserialize_pte_binary(data).program.execution_plan
    needed = {
        ".".join(filter(None, (op.name, op.overload))): op.name for plan in plans for op in plan.operators
    }
    return sorted({name.removeprefix("aten::") for full, name in needed.items() if full not in known})


@contextmanager
def _explained() -> Iterator[None]:
    """Turn the runtime's bare error code into a RunError, with the cause that it prints on the process's stderr."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield
        except (RuntimeError, ImportError) as error:
            log.seek(0)
            causes = _LOG_LINE.findall(log.read().decode(errors="replace"))
            raise RunError(f"ExecuTorch: {brief(Exception('; '.join(causes[:2]) or error))}") from error
        finally:
            os.dup2(saved, 2)
            os.close(saved)
