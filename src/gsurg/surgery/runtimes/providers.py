"""The execution providers of the installed onnxruntime, and the kernels that it has for the CPU."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gsurg.surgery.errors import InputError, RunError, suggest

CPU = "CPUExecutionProvider"
_SUFFIX = "ExecutionProvider"
# TF32 keeps 10 bits of a float32, which no check for rounding would pass.
_OPTIONS = {"CUDAExecutionProvider": {"use_tf32": "0"}}
_OPEN_ENDED = 2**31 - 1


@dataclass
class Provider:
    name: str
    absent: list[str]
    """The providers that the user preferred, but that this onnxruntime lacks."""
    left_on_cpu: Counter[str] | None = field(default=None, init=False)
    """The operators of the first model that it loaded, and did not take."""

    def load(self, path: Path, options: Any) -> Any:
        """Load a file, and raise RunError where onnxruntime would silently run all of it on the CPU instead."""
        import onnxruntime

        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        wanted = [(self.name, _OPTIONS.get(self.name, {}))]
        session = onnxruntime.InferenceSession(str(path), options, providers=wanted, enable_fallback=0)
        if self.name not in session.get_providers():
            raise RunError(f"{self.name} did not start. Check its drivers and libraries")
        parts = session.get_provider_graph_assignment_info()
        if self.left_on_cpu is None:
            if parts and all(part.ep_name != self.name for part in parts):
                raise RunError(f"{self.name} takes none of the nodes, so all would run on the CPU")
            others = (part for part in parts if part.ep_name != self.name)
            self.left_on_cpu = Counter(node.op_type for part in others for node in part.get_nodes())
        return session

    def notes(self) -> list[str]:
        notes = [f"{' and '.join(self.absent)} not present; ran on {self.name}"] if self.absent else []
        if self.left_on_cpu:
            listed = ", ".join(f"{op} {count}" for op, count in self.left_on_cpu.most_common())
            notes.append(f"{self.name} left these to the CPU: {listed}")
        return notes


def choose(wanted: Sequence[str]) -> Provider:
    """Pick the first of the wanted providers that is present. `cuda` stands for `CUDAExecutionProvider`."""
    import onnxruntime

    known = {name.removesuffix(_SUFFIX).lower(): name for name in onnxruntime.get_all_providers()}
    present, absent = onnxruntime.get_available_providers(), list[str]()
    known |= {name.removesuffix(_SUFFIX).lower(): name for name in present}
    for text in wanted:
        if (key := text.strip().lower().removesuffix(_SUFFIX.lower())) not in known:
            raise InputError(f"--provider {text}: onnxruntime knows no such provider. {suggest(key, known)}")
        if known[key] in present:
            return Provider(known[key], absent)
        absent.append(known[key])
    raise InputError(
        f"--provider: this onnxruntime has no {' or '.join(absent)}, only {' and '.join(present)}. "
        "Install a build that has it, such as onnxruntime-gpu, or add --provider cpu as a second choice."
    )


class Kernel(NamedTuple):
    first: int
    last: int | None
    """The versions of the operator. With no last, the kernel is for the first alone."""
    types: dict[str, list[str]]
    """What each type variable of the schema may be."""

    def covers(self, version: int) -> bool:
        return self.first <= version <= (self.last or self.first)


@cache
def cpu_kernels() -> dict[tuple[str, str], list[Kernel]]:
    """List the CPU provider's kernels by domain and operator."""
    from onnxruntime.capi import _pybind_state as registry

    kernels: dict[tuple[str, str], list[Kernel]] = {}
    for each in registry.get_all_opkernel_def():
        if each.provider == CPU:
            first, last = each.version_range
            kernel = Kernel(first, None if last == _OPEN_ENDED else last, each.type_constraints)
            kernels.setdefault((each.domain, each.op_name), []).append(kernel)
    return kernels


@cache
def loads(model: bytes) -> bool:
    """Tell whether the CPU provider can load this small model."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        onnxruntime.InferenceSession(model, options, providers=[CPU], enable_fallback=0)
    except Exception:
        return False
    return True


def version() -> str:
    import onnxruntime

    return str(onnxruntime.__version__)


def operator_names() -> list[str]:
    """List the operators that onnxruntime has a schema for, in any domain."""
    from onnxruntime.capi import _pybind_state as registry

    return sorted({each.name for each in registry.get_all_operator_schema()})
