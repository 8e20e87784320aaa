"""An ONNX model as the runner sees it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import onnx
import onnx.inliner
import onnx_ir as ir

from gsurg.surgery.errors import InputError, RunError, brief
from gsurg.surgery.formats.onnx import limits, read, write
from gsurg.surgery.formats.onnx.repair import repair
from gsurg.surgery.formats.onnx.skeleton import Skeleton
from gsurg.surgery.formats.onnx.traces import shorten_traces
from gsurg.surgery.graph.lineage import Row, flatten
from gsurg.surgery.graph.onnx import graphs, rows, tensors
from gsurg.surgery.graph.onnx.dtypes import element_types
from gsurg.surgery.graph.onnx.uses import input_uses
from gsurg.surgery.graph.onnx.values import describe_values
from gsurg.surgery.graph.ports import Arrays, InputUse, Signature
from gsurg.surgery.graph.values import Values
from gsurg.surgery.programs import onnx_contents as contents
from gsurg.surgery.programs import weight_paging
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes import providers
from gsurg.surgery.runtimes.onnxruntime import LITERAL, ONNXRUNTIME, SHIPPED, WeightStore, deployed
from gsurg.surgery.runtimes.probing import onnx as probes
from gsurg.surgery.runtimes.probing import onnx_half as half
from gsurg.surgery.runtimes.probing import onnx_irfft as irfft
from gsurg.surgery.runtimes.probing import onnx_noise as noise
from gsurg.surgery.runtimes.probing.seeds import assign_seeds
from gsurg.surgery.runtimes.remembering import Remembering
from gsurg.surgery.runtimes.session import ModelFile, Probe, Runtime, Session
from gsurg.surgery.storage.scratch import Scratch

STREAM_KEY = "gsurg.stream"
"""The metadata key that marks a streaming model, and says how to drive it."""
_PAGES_IN_WHOLE = 4
"""A page is this much smaller than a model that is loaded whole, since a runtime copies and widens its weights."""


class OnnxProgram(Program):
    level = "onnx"
    model: ir.Model

    def __init__(self, model: ir.Model, store: WeightStore, sources: list[tensors.WeightFile]) -> None:
        self.model = model
        self.repairs = []
        self.files = [source.path for source in sources]
        self._store = store
        self._sources = sources
        self._stored_size: int | None = None
        self._seeds: dict[str, int] = {}
        self._may_fall_back = True
        self._kept: dict[Runtime, Session] | None = None
        self._runnables: dict[tuple[bool, bool], tuple[onnx.ModelProto, bool]] = {}

    @staticmethod
    def of(model: ir.Model, store: WeightStore, sources: list[tensors.WeightFile]) -> "OnnxProgram":
        from gsurg.surgery.programs.streamed import StreamedProgram

        return (StreamedProgram if STREAM_KEY in model.metadata_props else OnnxProgram)(model, store, sources)

    @classmethod
    def from_file(cls, path: Path, scratch: Scratch, *, alone: bool = False) -> "OnnxProgram":
        """With `alone`, a streaming model is read as the plain graph that its file holds."""
        model, sources = read.read(path)
        if alone:
            model.metadata_props.pop(STREAM_KEY, None)
        program = cls.of(model, WeightStore(scratch), sources)
        program.repairs = repair(model, str(path))
        shorten_traces(model)
        program._stored_size = sum(source.size for source in sources)
        return program.completed()

    def completed(self) -> Self:
        """Read any further graph that the file names."""
        return self

    @classmethod
    def from_memory(cls, source: Any, scratch: Scratch) -> "OnnxProgram":
        if isinstance(source, onnx.ModelProto):
            model = read.deserialize(source, "the model")
        elif isinstance(source, ir.Model):
            model = graphs.clone(source)
        else:
            kind = type(source).__name__
            raise InputError(f"expected a path, an onnx.ModelProto or an onnx_ir.Model, but got a {kind}.")
        for tensor, put in tensors.slots(model):
            if isinstance(tensor, ir.ExternalTensor) and not tensor.base_dir:
                raise InputError(
                    f"the data of {tensor.name!r} was not loaded. Pass the model's path instead."
                )
            put(tensors.borrowed(tensor))
        program = cls.of(model, WeightStore(scratch), [])
        program.repairs = repair(model, "the model")
        shorten_traces(model)
        return program

    def signature(self) -> Signature:
        return self._signature

    def metadata(self) -> dict[str, str]:
        return dict(self.model.metadata_props)

    def header(self) -> dict[str, Any]:
        model = self.model
        return {
            "format": "onnx",
            "ir_version": model.ir_version,
            "opsets": {domain or "ai.onnx": version for domain, version in model.opset_imports.items()},
            "producer": f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
            "functions": len(model.functions),
        }

    def rows(self) -> list[Row]:
        return self._rows

    def node_count(self) -> int:
        return sum(graphs.op(node) != "Constant" for graph in graphs.all_graphs(self.model) for node in graph)

    def size(self) -> int:
        return self._stored_size or self._skeleton.size()

    def input_uses(self) -> dict[str, InputUse]:
        return self._input_uses

    def values(self) -> Values:
        return self._values

    def stored_values(self) -> Iterator[tuple[str, Any]]:
        return contents.stored_values(self)

    def element_counts(self, feeds: Arrays) -> dict[str, int]:
        return contents.element_counts(self, feeds)

    def time_shares(self, feeds: Arrays) -> dict[str, float]:
        return contents.time_shares(self, feeds)

    def defect(self) -> str | None:
        return self._check(full=True)

    def _check(self, *, full: bool) -> str | None:
        try:
            onnx.checker.check_model(self._skeleton.proto, full_check=full)
        except (
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
            ir.serde.SerdeError,
        ) as error:
            return brief(error.__cause__ or error)
        return None

    def copy_model(self) -> ir.Model:
        return graphs.clone(self.model)

    def succeeded_by(self, model: Any) -> "OnnxProgram":
        if not isinstance(model, ir.Model):
            raise TypeError(f"a pass returns None or an onnx_ir.Model, not a {type(model).__name__}")
        successor = self.of(model, self._store, self._sources)
        successor.follow(self)
        return successor

    def follow(self, earlier: Self) -> None:
        self._seeds, self.runtime, self._runnables = earlier._seeds, earlier.runtime, {}
        self._may_fall_back = earlier.runtime != ONNXRUNTIME

    def remember_runs(self) -> None:
        self._kept = self._kept or {}

    def is_paged(self) -> bool:
        return self.size() > limits.whole_bytes()

    def prepare_to_run_ahead(self, runtime: Runtime | None) -> bool:
        # Making the skeleton swaps the model's weights for a moment, so it must be made here and not in that thread.
        fits = self._skeleton.size() <= limits.whole_bytes()
        is_on_cpu = (runtime or self.own_runtime) in (None, LITERAL, SHIPPED)
        return fits and is_on_cpu and self.runtime == ONNXRUNTIME and not self.streaming()

    def session(self, probe: Probe | None = None, runtime: Runtime | None = None) -> Session:
        probe, runtime = probe or Probe(), runtime or self.own_runtime or LITERAL
        if runtime not in (LITERAL, SHIPPED):
            return self._load(probe, runtime)
        if self._kept is None or probe != Probe():
            return self._within_memory(probe, runtime)
        if runtime not in self._kept:
            self._kept[runtime] = Remembering(self._within_memory(probe, runtime))
        return self._kept[runtime]

    def _within_memory(self, probe: Probe, runtime: Runtime) -> Session:
        if not self.is_paged():
            return self._load(probe, runtime)
        signature, most = self.signature(), limits.whole_bytes() // _PAGES_IN_WHOLE
        fetch = [port.name for port in signature.outputs] if probe.fetch is None else probe.fetch
        fed = {port.name for port in signature.inputs}
        pages = weight_paging.split(self.rows(), self._weight_sizes, fed, probe, fetch, most)
        if len(pages) == 1:
            return self._load(probe, runtime)
        self._model_file(replace(probe, fetch=fetch), runtime)  # stores the weights here, not in a forked run
        return weight_paging.paged(pages, lambda part: self._model_file(part, runtime), runtime, probe, fetch)

    def _load(self, probe: Probe, runtime: Runtime) -> Session:
        return runtime.load(self._model_file(probe, runtime))

    def _model_file(self, probe: Probe, runtime: Runtime) -> ModelFile:
        is_spelt_out = runtime.name == ONNXRUNTIME and self.runtime_shortfall() is not None
        plain, is_seeded = self._runnable(runtime.is_literal, is_spelt_out)
        (proto := onnx.ModelProto()).CopyFrom(plain)
        outputs = probes.vary(proto.graph, probe, self.model.opset_imports.get("", 0))

        is_unvaried = not (runtime.is_literal or is_spelt_out or self._seeds) and probe == Probe()
        is_own = is_unvaried and self._is_its_file() and (runtime.is_in_process or not self.files[1:])
        data = [self._store.data_file] if self._skeleton.weights and not is_own else []
        return ModelFile(
            self.files[0] if is_own else self._store.model_file(proto, self._skeleton),
            {value.name for value in proto.graph.input},
            outputs,
            self._operators,
            is_seeded,
            any(node.op_type in ("Shape", "Size") and node.output[0] in outputs for node in proto.graph.node),
            limits.loop_seconds(self.size()),
            may_fall_back=lambda: self._may_fall_back and not self._has_malformed_node(),
            ran_in=lambda name: setattr(self, "runtime", name),
            data_files=data,
        )

    def runtime_shortfall(self) -> str | None:
        if "DFT" not in self._operators or not providers.is_before(irfft.FIRST_RELEASE):
            return None
        transforms = (row.attributes for row in flatten(self.rows()) if row.op == "DFT")
        if not any(each.get("inverse") and each.get("onesided") for each in transforms):
            return None
        return (
            f"its inverse real DFT needs onnxruntime {irfft.FIRST_RELEASE}, and this is {providers.version()}"
        )

    def deployed(self, threads: int | None) -> Session:
        if shortfall := self.runtime_shortfall():
            raise RunError(shortfall)
        return deployed(self.files[0], threads)

    def save(self, path: Path, *, external_data: bool) -> list[Path]:
        return write.write(self._skeleton, path, external_data=external_data)

    def close(self) -> None:
        self._kept = None
        for source in self._sources:
            source.close()

    def export(self, like: Any) -> Any:
        return ir.serde.serialize_model(self.model) if isinstance(like, onnx.ModelProto) else self.model

    @cached_property
    def _signature(self) -> Signature:
        graph = self.model.graph
        return Signature(tuple(map(rows.port, graph.inputs)), tuple(map(rows.port, graph.outputs)))

    @cached_property
    def _rows(self) -> list[Row]:
        return rows.rows_of(self.model.graph, self.model)

    @cached_property
    def _input_uses(self) -> dict[str, InputUse]:
        return input_uses(self.model)

    @cached_property
    def _values(self) -> Values:
        return describe_values(self.model)

    @cached_property
    def _skeleton(self) -> Skeleton:
        return Skeleton.of(self.model)

    @cached_property
    def _weight_sizes(self) -> dict[str, int]:
        stored = ((value, graphs.constant(value)) for value in graphs.values_of(self.model.graph))
        return {graphs.name_of(value): tensor.nbytes for value, tensor in stored if tensor is not None}

    @cached_property
    def _half_values(self) -> set[str]:
        return half.half_values(self.model)

    @cached_property
    def _operators(self) -> set[str]:
        return {node.op_type for graph in graphs.all_graphs(self.model) for node in graph}

    def _has_malformed_node(self) -> bool:
        """Tell whether a node breaks its schema. onnx.reference would load that, and fail slowly on every input."""
        return "Bad node spec" in (self._check(full=False) or "")

    def _is_its_file(self) -> bool:
        """Tell whether the model still equals the file that it was read from, so that a runtime can load that."""
        unchanged = self._stored_size is not None and not self.repairs
        return unchanged and self.files[0].suffix == ".onnx" and not any(f.is_symlink() for f in self.files)

    def _runnable(self, is_literal: bool, is_spelt_out: bool) -> tuple[onnx.ModelProto, bool]:
        """Return the model that all probes for one kind of runtime start from, and whether its noise is only seeded."""
        if (key := (is_literal, is_spelt_out)) in self._runnables:
            return self._runnables[key]
        proto, opset = self._skeleton.copy_proto(), self.model.opset_imports.get("", 0)
        if any(next(noise.random_nodes(function.node), None) for function in proto.functions):
            proto = onnx.inliner.inline_local_functions(proto)  # each call needs noise of its own
        probes.drop_annotations(proto.graph)
        random_values = [node.output[0] for node in noise.random_nodes(proto.graph.node)]
        self._seeds = assign_seeds(random_values, self._seeds)
        types = self._element_types if self._seeds and opset < noise.FIRST_CAST_LIKE_OPSET else {}
        is_seeded = bool(self._seeds) and noise.pin(proto.graph, self._seeds, types, opset)
        if is_literal and (fourier := self._float32_fourier_values):
            probes.widen_fourier_ops(proto.graph, fourier)
        for body in (proto.graph, *proto.functions):
            if is_literal and self._half_values:
                half.force_rounding(body, self._half_values)
            if is_spelt_out:
                irfft.spell_out(body, opset)
        return self._runnables.setdefault(key, (proto, is_seeded))

    @cached_property
    def _element_types(self) -> dict[str, ir.DataType]:
        return {graphs.name_of(value): dtype for value, dtype in element_types(self.model.graph).items()}

    @cached_property
    def _float32_fourier_values(self) -> list[str]:
        nodes = (node for node in self.model.graph if graphs.op(node) in ("DFT", "STFT"))
        results = (graphs.name_of(node.outputs[0]) for node in nodes)
        return [name for name in results if self._element_types.get(name) == ir.DataType.FLOAT]
