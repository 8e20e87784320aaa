"""A version of the model that may still show the fault, with the inputs that it runs on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from gsurg.surgery.errors import RunError
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.onnx.dead_code import prune
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.onnx import OnnxProgram
from gsurg.surgery.runtimes.isolation import CAN_ISOLATE, run_isolated
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.storage import npz


@dataclass
class Candidate:
    program: OnnxProgram
    feeds: Arrays

    @cached_property
    def nodes(self) -> list[str]:
        """The keys of the main graph's nodes, in topological order. A Constant counts as a weight."""
        return [key_of(node) for node in self.program.model.graph if graphs.op(node) != "Constant"]

    def compute(self, names: Sequence[str]) -> Arrays:
        """Compute values on the CPU, with only the nodes that they need. Raises RunError."""
        if not names:
            return {}
        session = self.program.session(Probe(names))
        # The fault may be a crash of this very runtime.
        return run_isolated(session, self.feeds) if CAN_ISOLATE else session(self.feeds)

    @cached_property
    def cpu_error(self) -> str | None:
        try:
            self.compute([port.name for port in self.program.signature().outputs])
        except RunError as error:
            return gist(error)
        return None

    @cached_property
    def is_valid(self) -> bool:
        return self.program.defect() is None

    def is_as_sound_as(self, earlier: "Candidate") -> bool:
        """Tell whether the cut added no new defect, on which a test would fail for the wrong reason."""
        return (self.is_valid or not earlier.is_valid) and self.cpu_error in (None, earlier.cpu_error)

    def changed_to(self, model: ir.Model, feeds: Arrays | None = None) -> "Candidate":
        """Wrap a changed copy of the model, without what its outputs no longer need. `feeds` add to the old ones."""
        graph = model.graph
        prune(graph)
        graph.inputs[:] = [value for value in graph.inputs if value.uses() or value.is_graph_output()]
        prune(graph)  # the defaults of the inputs that went
        known = self.feeds | (feeds or {})
        taken = {name: known[name] for name in map(graphs.name_of, graph.inputs) if name in known}
        return Candidate(self.program.succeeded_by(model), taken)

    def save(self, path: Path) -> list[Path]:
        """Write the model and its inputs into an empty folder, and return the files with the model's last."""
        feeds = {
            name: each.astype(str) if each.dtype == object else each for name, each in self.feeds.items()
        }
        npz.write(inputs_path(path), feeds)
        return [*self.program.save(path, external_data=False), inputs_path(path), path]


def key_of(node: ir.Node) -> str:
    """Name a node in a way that holds across copies of the model. Its own name may be missing."""
    return next(filter(None, map(graphs.name_of, node.outputs)), "")


def inputs_path(model: Path) -> Path:
    return model.with_suffix(".inputs.npz")


def gist(error: Exception) -> str:
    """Take the numbers out of an error's first line, since a smaller model gives the same error with others."""
    return re.sub(r"\d+", "", str(error).partition("\n")[0])
