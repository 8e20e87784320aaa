"""A streaming model, which the runner and the passes see as one ONNX model with the offline interface.

In memory, the first graph and the step graph are two unconnected parts of one graph, so any pass works on both.
A record in the model's metadata says how to drive them. On disk they are two files.
"""

import copy
import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import onnx_ir as ir

from gsurg.host import schema
from gsurg.host.kinds import STREAM
from gsurg.host.live import RunGraph
from gsurg.surgery.errors import InputError
from gsurg.surgery.formats.onnx import read, write
from gsurg.surgery.formats.onnx.skeleton import Skeleton
from gsurg.surgery.graph.onnx import graphs, parts, rows
from gsurg.surgery.graph.onnx.values import describe_values
from gsurg.surgery.graph.ports import InputUse, Port, Signature
from gsurg.surgery.graph.values import Values
from gsurg.surgery.programs.onnx import STREAM_KEY, OnnxProgram
from gsurg.surgery.programs.stream_session import StreamSession
from gsurg.surgery.runtimes.onnxruntime import deployed
from gsurg.surgery.runtimes.session import Probe, Runtime, Session
from gsurg.surgery.storage import meta
from gsurg.surgery.storage.scratch import Scratch

KEY, VERSION = STREAM_KEY, 1
_PORT = {"name": str, "type": str, "shape": (None, [(None, int, str)]), "optional": schema.FLAG}
_RECORD = {
    "plan": STREAM,
    "ports": {"inputs": [_PORT], "outputs": [_PORT], "uses": {str: dict}},
    "values": [
        {
            "axis": int,
            "stride": int,
            "delay": int,
            "skipped": int,
            "length": schema.is_formula,
            "names": [str],
        }
    ],
    "noise": {str: [(int, "batch", "time")]},
    "tail": int,
    "figures": dict,
}


class StreamedProgram(OnnxProgram):
    _saved_first = ""
    """The name of the file in which the first graph was last saved."""

    @cached_property
    def record(self) -> dict[str, Any]:
        again = "Run the stream pass again"
        try:
            record: dict[str, Any] = json.loads(self.model.metadata_props[KEY])
            if record["version"] > VERSION:
                raise InputError(
                    "this streaming model was written by a newer gsurg. Upgrade gsurg to read it."
                )
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(f"the model's metadata {KEY!r} is damaged. {again}.") from error
        if (place := schema.mismatch(_RECORD, record)) is not None:
            raise InputError(f"the model's metadata {KEY!r} is damaged at {place[1:]!r}. {again}.")
        return record

    def completed(self) -> Self:
        """Read the first graph from its file beside the step graph's."""
        if self.files and (first := self.record["plan"]["first"]) and first["file"]:
            label = f"the first graph {first['file']} of {self.files[0]}"
            if not (path := read.locate(self.files[0], first["file"], label)).is_file():
                raise InputError(f"{label} is missing. Keep the two files together.")
            model, sources = read.read(path)
            parts.put_in_front(model, self.model)
            self._sources += sources
            self.files += [source.path for source in sources]
            self._stored_size = sum(source.size for source in self._sources)
            self._saved_first, first["file"] = first["file"], ""
            self.model.metadata_props[KEY] = json.dumps(self.record)
        return self

    def streaming(self) -> dict[str, Any]:
        """A pass may have changed the type of a port, so types come from the graph."""
        plan: dict[str, Any] = copy.deepcopy(self.record["plan"])
        for port in (*plan["inputs"], *plan["held"], *plan["outputs"], *plan["state"]):
            port["type"] = self._type_of(port.get("name") or port["input"])
        if plan["first"]:
            plan["first"]["file"] = self._saved_first
            plan["first"]["inputs"] = {name: self._type_of(name) for name in plan["first"]["inputs"]}
        return plan

    def _type_of(self, name: str) -> str:
        if name not in self._own_ports:
            raise InputError(f"the streaming model has lost its port {name!r}. Run the stream pass again.")
        return self._own_ports[name].type

    @cached_property
    def _own_ports(self) -> dict[str, Port]:
        return {
            graphs.name_of(each): rows.port(each)
            for each in (*self.model.graph.inputs, *self.model.graph.outputs)
        }

    @cached_property
    def step_ports(self) -> tuple[list[str], list[str]]:
        """The names of the step graph's inputs, and of its outputs."""
        plan = self.record["plan"]
        inputs = [*(port["name"] for port in (*plan["inputs"], *plan["held"])), plan["lengths"]["input"]]
        outputs = [*(port["name"] for port in plan["outputs"]), *plan["whole"], plan["lengths"]["output"]]
        state = plan["state"]
        return inputs + [port["input"] for port in state], outputs + [port["output"] for port in state]

    @cached_property
    def _signature(self) -> Signature:
        plan = self.record["plan"]
        own = {port["source"]: port["name"] for port in (*plan["inputs"], *plan["held"])}

        def port(fields: dict[str, Any]) -> Port:
            name, shape = fields["name"], fields["shape"]
            now = self._own_ports.get(name) or self._own_ports.get(own.get(name, ""))
            return Port(
                name,
                now.type if now else fields["type"],
                shape if shape is None else tuple(shape),
                fields["optional"],
            )

        return Signature(*(tuple(map(port, self.record["ports"][side])) for side in ("inputs", "outputs")))

    @cached_property
    def _input_uses(self) -> dict[str, InputUse]:
        uses = {name: InputUse(**fields) for name, fields in self.record["ports"]["uses"].items()}
        for value in self.model.graph.inputs:
            if value.const_value is not None and value.name in uses:
                uses[value.name].default = value.const_value.numpy()
        return uses

    @cached_property
    def _values(self) -> Values:
        return describe_values(self.model, [port.name for port in self.signature().inputs])

    def metadata(self) -> dict[str, str]:
        return {key: text for key, text in super().metadata().items() if key != KEY}

    def session(self, probe: Probe | None = None, runtime: Runtime | None = None) -> Session:
        whole = super().session
        return StreamSession(self, lambda part: whole(part, runtime), probe or Probe(), lambda: self._seeds)

    def deployed_parts(self, threads: int | None) -> RunGraph:
        with Scratch() as scratch:
            step, has_first = self.files[0], bool(self.record["plan"]["first"])
            if has_first and not self._saved_first:  # another tool saved the two parts as one graph
                self.save(step := scratch.path / "model.onnx", external_data=False)
            files = {"step": step} | (
                {"first": read.locate(step, self._saved_first, "")} if has_first else {}
            )
            sessions = {part: deployed(path, threads) for part, path in files.items()}
        return lambda part, feeds: sessions[part](feeds)

    def save(self, path: Path, *, external_data: bool) -> list[Path]:
        if not self.record["plan"]["first"]:
            return super().save(path, external_data=external_data)
        inputs, outputs = self.step_ports
        others = self._own_ports.keys() - {*inputs, *outputs}
        first, step = parts.part_of(self.model, others, others), parts.part_of(self.model, inputs, outputs)
        del first.metadata_props[KEY]
        data = _write(first, unnamed := meta.first_graph_path(path), external_data)
        # Named by content, so that it never replaces a graph that an older step graph still needs.
        with unnamed.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        named = unnamed.rename(meta.first_graph_path(path, digest))
        self._saved_first = named.name
        step.metadata_props[KEY] = json.dumps(self.record | {"plan": self.streaming()}, separators=(",", ":"))
        return [named, *data, *_write(step, path, external_data)]


def _write(model: ir.Model, path: Path, external_data: bool) -> list[Path]:
    return write.write(Skeleton.of(model), path, external_data=external_data)
