"""An exported torch program as the runner sees it."""

import copy
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import onnx_ir as ir
import torch
from torch.export import ExportedProgram

from gsurg.surgery.errors import CheckError, InputError, brief
from gsurg.surgery.formats.aten import read
from gsurg.surgery.graph.aten import nodes, rebuild, rows, state
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.uses import input_use
from gsurg.surgery.graph.aten.values import describe_values, recorded_guards
from gsurg.surgery.graph.levels import Level
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.graph.ports import Arrays, Bounds, InputUse, Signature
from gsurg.surgery.graph.values import Guard, Values
from gsurg.surgery.programs import aten_contents as contents
from gsurg.surgery.programs.onnx import OnnxProgram
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.probing.seeds import CHIRP_SEED, assign_seeds
from gsurg.surgery.runtimes.session import Probe, Runtime, Session
from gsurg.surgery.runtimes.torch import AtenSession
from gsurg.surgery.storage.scratch import Scratch


class AtenProgram(Program):
    level: ClassVar[Level] = "aten"
    runtime = "torch"
    model: ExportedProgram

    def __init__(self, model: ExportedProgram, scratch: Scratch, earlier: Interface | None = None) -> None:
        self.model = model
        self.interface = Interface.of(model, earlier)
        self.interface.attach(model)
        self.repairs, self.files = [], []
        self._scratch = scratch
        self._seeds = assign_seeds(self._random_names(), {})

    @classmethod
    def from_file(cls, path: Path, scratch: Scratch, *, trusted: bool) -> Self:
        program = cls(read.read(path, trusted=trusted), scratch)
        program.files = [path]
        return program

    @staticmethod
    def from_memory(model: ExportedProgram, scratch: Scratch) -> "AtenProgram":
        return _class_for(model)(rebuild.clone(model), scratch)

    def signature(self) -> Signature:
        return self._signature

    def ranges(self) -> dict[str, Bounds]:
        return dict(self.interface.ranges)

    def is_complex(self) -> bool:
        values = (*self.model.graph.find_nodes(op="placeholder"), *nodes.calls(self.model.graph_module))
        return any(nodes.is_complex(node) or nodes.is_fourier(node) for node in values)

    def updates_buffers(self) -> bool:
        return self._updates_buffers

    def module_tree(self) -> list[dict[str, Any]]:
        tests = {"fft": nodes.is_fourier, "complex": nodes.is_complex, "random": nodes.is_random}
        modules: dict[str, dict[str, Any]] = {"": {"path": "", "class": "", "uses": {}}}
        for node in nodes.calls(self.model.graph_module):
            for path, kind in (node.meta.get("nn_module_stack") or {}).values():
                modules.setdefault(path, {"path": path, "uses": {}})["class"] = str(kind).rpartition(".")[2]
            for mark in (mark for mark, test in tests.items() if test(node)):
                modules[nodes.scope_of(node)]["uses"].setdefault(
                    mark, nodes.source_of(node) or nodes.op(node)
                )
        return list(modules.values())

    def metadata(self) -> dict[str, str]:
        custom = self.model.graph_module.meta["custom"]
        return {key: str(value) for key, value in custom.items() if isinstance(value, str | int | float)}

    def header(self) -> dict[str, Any]:
        return {"format": "pt2", "level": self.level}

    def rows(self) -> list[Row]:
        return self._rows

    def node_count(self) -> int:
        return sum(1 for _ in nodes.calls(self.model.graph_module))

    def size(self) -> int:
        tensors = (t for t in nodes.weights(self.model).values() if isinstance(t, torch.Tensor))
        weights = {(tensor.data_ptr(), tensor.nbytes) for tensor in tensors}
        return sum(size for _, size in weights)

    def input_uses(self) -> dict[str, InputUse]:
        inputs = zip(self.interface.inputs, nodes.user_inputs(self.model), strict=True)
        return {name: input_use(node, name) for name, node in inputs}

    def values(self) -> Values:
        return self._values

    def guards(self) -> list[Guard]:
        return recorded_guards(self.model, self.interface)

    def stored_values(self) -> Iterator[tuple[str, Any]]:
        return contents.stored_values(self)

    def element_counts(self, feeds: Arrays) -> dict[str, int]:
        return contents.element_counts(self, feeds)

    def defect(self) -> str | None:
        try:
            self.model.graph.lint()
            self.model.validate()
        except Exception as error:
            return brief(error)
        return None

    def copy_model(self) -> ExportedProgram:
        return rebuild.clone(self.model)

    def succeeded_by(self, model: Any) -> Program:
        if isinstance(model, Program):
            return model
        if isinstance(model, ir.Model):
            return OnnxProgram.from_memory(model, self._scratch)
        if not isinstance(model, ExportedProgram):
            raise TypeError(f"a pass returns None or an ExportedProgram, not a {type(model).__name__}")
        rebuild.settle(model)
        successor = _class_for(model)(model, self._scratch, self.interface)
        successor.files = self.files
        successor.follow(self)
        return successor

    def follow(self, earlier: Self) -> None:
        self._seeds = assign_seeds(self._random_names(), earlier._seeds)

    def with_chirps(self) -> Self:
        twin = copy.copy(self)
        twin._seeds = dict.fromkeys(self._seeds, CHIRP_SEED)
        return twin

    def session(self, probe: Probe | None = None, runtime: Runtime | None = None) -> Session:
        return AtenSession(self.model, self.interface, probe or Probe(), self._seeds)

    def deployed(self, threads: int | None) -> Session:
        if threads:
            torch.set_num_threads(threads)
        return AtenSession(self.model, self.interface, Probe(), {}, keeps_state=True)

    def save(self, path: Path, *, external_data: bool) -> list[Path]:
        try:
            with path.open("wb") as file:
                self._write(file)
        except (OSError, MemoryError):
            raise
        except Exception as error:
            raise CheckError(f"torch cannot save the program: {brief(error.__cause__ or error)}.") from error
        return []

    def _write(self, file: Any) -> None:
        torch.export.save(rebuild.without_ceil_and_floor(_with_short_traces(self.model)), file)

    def _random_names(self) -> list[str]:
        """List the nodes that draw random numbers. A call of a subgraph counts as one, since it runs as a whole."""

        def draws(node: torch.fx.Node) -> bool:
            inner = (each for body in nodes.bodies(node).values() for each in nodes.calls(body))
            return any(map(nodes.is_random, (node, *inner)))

        return [node.name for node in self.model.graph.nodes if draws(node)]

    @cached_property
    def _updates_buffers(self) -> bool:
        return bool(state.updates(self.model) or state.written_in_place(self.model))

    @cached_property
    def _signature(self) -> Signature:
        return self.interface.signature(self.model)

    @cached_property
    def _values(self) -> Values:
        return describe_values(self.model, self.interface)

    @cached_property
    def _rows(self) -> list[Row]:
        return rows.rows_of(self.model, self.interface)


class EdgeProgram(AtenProgram):
    """A program in ExecuTorch's edge dialect. torch runs it as it does an ATen program."""

    level = "edge"

    @classmethod
    def from_file(cls, path: Path, scratch: Scratch, *, trusted: bool) -> Self:
        """Load a stage that --keep-stages wrote."""
        from executorch import exir

        if not path.is_file():
            raise InputError(f"{path} does not exist. Check the path.")
        if not trusted:
            raise InputError(f"loading {path} may run code from it. If you trust it, pass --trust-pt2.")
        try:
            model = exir.load(path)
        except Exception as error:
            raise InputError(
                f"{path} is not an edge program that loads here: {brief(error)}. Write it again."
            ) from error
        program = cls(model, scratch)
        program.files = [path]
        return program

    def header(self) -> dict[str, Any]:
        return {"format": "edge", "level": self.level}

    def _write(self, file: Any) -> None:
        from executorch import exir

        exir.save(_with_short_traces(self.model), file)


def _with_short_traces(model: ExportedProgram) -> ExportedProgram:
    """Copy a program with each stack trace cut to one line, since whole traces reveal the machine's folders."""
    model = rebuild.clone(model)
    for node in (node for module in nodes.graph_modules(model.graph_module) for node in module.graph.nodes):
        place, code = nodes.source_line(node.meta.pop("stack_trace", None) or "")
        if place:
            file, _, line = place.rpartition(":")
            node.meta["stack_trace"] = f'File "{file}", line {line}\n    {code}'
    return model


def _class_for(model: ExportedProgram) -> type[AtenProgram]:
    return EdgeProgram if model.dialect == "EDGE" else AtenProgram
