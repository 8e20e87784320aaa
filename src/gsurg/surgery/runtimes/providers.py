"""The execution providers of the installed onnxruntime, and the kernels that it has for the CPU."""

import importlib
import pkgutil
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from gsurg.surgery.errors import InputError, RunError, brief, suggest

CPU = "CPUExecutionProvider"
_SUFFIX = "ExecutionProvider"
# TF32 keeps 10 bits of a float32, which no check for rounding would pass.
_OPTIONS = {"CUDAExecutionProvider": {"use_tf32": "0"}}
_PLUG_IN_MODULES = ("onnxruntime_ep_", "onnxruntime_qnn")
_OPEN_ENDED = 2**31 - 1


@dataclass
class Provider:
    name: str
    absent: list[str]
    """The providers that the user preferred, but that this onnxruntime lacks."""
    is_plug_in: bool = False
    left_on_cpu: Counter[str] | None = field(default=None, init=False)
    """The operators of the first model that it loaded, and did not take."""

    def load(self, path: Path, options: Any) -> Any:
        """Load a file, and raise RunError where onnxruntime would silently run all of it on the CPU instead."""
        import onnxruntime

        if self.name == CPU:
            return onnxruntime.InferenceSession(str(path), options, providers=[CPU])
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        settings = _OPTIONS.get(self.name, {})
        if self.is_plug_in:
            options.add_provider_for_devices([_plug_ins()[self.name]], settings)
        wanted = None if self.is_plug_in else [(self.name, settings)]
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

    def by_key(names: Iterable[str]) -> dict[str, str]:
        return {name.removesuffix(_SUFFIX).lower(): name for name in names}

    present, absent = _built_in(), list[str]()
    known = by_key([*onnxruntime.get_all_providers(), *present])
    for text in wanted:
        key = text.strip().lower().removesuffix(_SUFFIX.lower())
        is_built_in = known.get(key) in present
        if name := known[key] if is_built_in else by_key(_plug_ins()).get(key):
            if name != CPU:  # older ones do not say which nodes a provider took
                require("1.24", f"--provider {text}", "leave that out")
            return Provider(name, absent, is_plug_in=not is_built_in)
        if key not in known:
            raise InputError(f"--provider {text}: onnxruntime knows no such provider. {suggest(key, known)}")
        absent.append(known[key])
    offered = " and ".join([*present, *_plug_ins()])
    raise InputError(
        f"--provider: this onnxruntime has no {' or '.join(absent)}, only {offered}. {_how_to_get_one()}"
    )


def _built_in() -> list[str]:
    import onnxruntime

    # Once a plug-in is registered, onnxruntime lists it among its own.
    plugged = _plug_ins() if _plug_ins.cache_info().currsize else {}
    return [name for name in onnxruntime.get_available_providers() if name not in plugged]


@cache
def _plug_ins() -> dict[str, Any]:
    """Register the plug-in providers that are installed, and return the first device of each that found one."""
    import onnxruntime

    built_in = onnxruntime.get_available_providers()
    for name in (each.name for each in pkgutil.iter_modules() if each.name.startswith(_PLUG_IN_MODULES)):
        try:
            onnxruntime.register_execution_provider_library(
                name, importlib.import_module(name).get_library_path()
            )
        except Exception as error:
            raise InputError(
                f"the plug-in {name} does not load in onnxruntime {version()}: {brief(error)}. "
                "Upgrade both, or remove it."
            ) from error
    return {
        each.ep_name: each for each in reversed(onnxruntime.get_ep_devices()) if each.ep_name not in built_in
    }


def _how_to_get_one() -> str:
    """The builds of onnxruntime share their files, so the one that was installed last has replaced the others."""
    builds = set(metadata.packages_distributions().get("onnxruntime", ()))
    if "onnxruntime" in builds and (others := sorted(builds - {"onnxruntime"})):
        return (
            f"The plain build may have overwritten {others[0]}. Run `pip uninstall onnxruntime`, and then "
            f"`pip install --force-reinstall --no-deps {others[0]}`."
        )
    return "Install a build or plug-in that has it, such as onnxruntime-gpu, or add --provider cpu as a second choice."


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


def is_before(release: str) -> bool:
    """Tell whether the installed onnxruntime is older than a release such as `1.27`."""
    have, wanted = (tuple(map(int, each.split(".")[:2])) for each in (version(), release))
    return have < wanted


def require(release: str, what: str, otherwise: str) -> None:
    if is_before(release):
        raise InputError(
            f"{what} needs onnxruntime {release}, and this is {version()}. Upgrade it, or {otherwise}."
        )


def operator_names() -> list[str]:
    """List the operators that onnxruntime has a schema for, in any domain."""
    from onnxruntime.capi import _pybind_state as registry

    return sorted({each.name for each in registry.get_all_operator_schema()})
