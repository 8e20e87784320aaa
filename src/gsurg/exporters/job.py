"""Turns a request to export into a job for the runner."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from gsurg.exporters import calling, kv_cache, source
from gsurg.exporters.capture import LAST_LEGACY_OPSET, capture, capture_legacy, interface_of
from gsurg.exporters.flat import Eager, Flat, untouched
from gsurg.exporters.settings import ExportSettings
from gsurg.exporters.specs import InputSpecs
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.run.job import Job
from gsurg.surgery.run.protocol import DEFAULT_OPSET
from gsurg.surgery.run.report import Listener
from gsurg.surgery.samples.given import read_arrays, read_samples
from gsurg.surgery.samples.invent import Inventor
from gsurg.surgery.samples.sampler import sizes_in

_LEADING_LENGTH = 64
"""For a first axis that turns out to be time."""


def prepare(request: ExportSettings, job: Job, folder: Path, listener: Listener) -> Job:
    """`job` holds the settings that any run has. The legacy exporter writes into `folder`."""
    label = job.model if isinstance(job.model, str) else None
    listener.working(f"loading {label or 'the model'}")
    model = source.load(job.model, request.module, request.dtype, request.trust_remote_code)
    model, inputs, call = _signature(model, request, job)
    flat = Flat(model, call)
    eager = Eager(flat, inputs, request.output_names)
    listener.working("running the model")
    example = eager.tensors(_example(eager, inputs, job))

    listener.working("capturing the graph")
    find = job.find
    job = replace(job, label=label, eager=eager, notes=eager.notes).with_dims({})
    opset = request.opset or DEFAULT_OPSET
    if request.exporter == "legacy":
        capture_legacy(flat, example, inputs, eager.names, opset, folder / "legacy.onnx")
        eager.notes.append("captured by the legacy ONNX exporter")
        calls = [find(f"set-opset:{opset}")] if opset > LAST_LEGACY_OPSET else []
        return replace(job, model=folder / "legacy.onnx", calls=calls).with_dims(_sample_ranges(inputs))
    program = capture(flat, example, inputs, eager.names, eager.notes)
    eager.pins_noise = any(map(nodes.is_random, nodes.calls(program.graph_module)))
    is_onnx = request.opset is not None or (job.output is not None and job.output.suffix.lower() == ".onnx")
    return replace(job, model=program, calls=[find(f"to-onnx:opset={opset}")] if is_onnx else [])


def _signature(
    model: nn.Module, request: ExportSettings, job: Job
) -> tuple[nn.Module, InputSpecs, calling.Caller]:
    inputs, call = InputSpecs(), None
    if request.kv_cache:
        with untouched(model):
            model, inputs, call = kv_cache.contract(model)
    known = set(inputs.ports)
    for spec in request.specs:
        inputs.add(spec)
    if known and (extra := inputs.ports.keys() - known):
        raise InputError(f"--kv-cache has no input {min(extra)!r}. Set the ranges of B, S and P with --dim.")
    if job.settings.samples.inputs and not known:
        unnamed = [Port(calling.first_parameter(model), "float32", (1, "T"))]
        inputs.read_off(read_arrays(job.settings.samples, inputs.real_ports() or unnamed))
    if not inputs.ports:
        name = calling.first_parameter(model)
        raise InputError(
            f"say what the model takes: --input '{name}=f32[1,T=8..1000,64]', or samples with --inputs."
        )
    inputs.narrow(job.settings.samples.dims)
    if request.kv_cache:
        inputs.ranges.setdefault("P", (0, None))
    return model, inputs, call or calling.caller(model, request.call, list(inputs.ports))


def _example(eager: Eager, inputs: InputSpecs, job: Job) -> Arrays:
    """Inputs to trace on. torch takes a size of 0 or 1 for a fixed one, so no dynamic axis may have that."""
    ports = inputs.real_ports()
    if job.settings.samples.inputs:
        for sample in read_samples(job.settings.samples, ports, None, []):
            feeds = {port.name: _doubled(sample.feeds[port.name], port) for port in ports}
            try:
                eager(sample.feeds)
            except RunError as error:
                raise InputError(f"the model does not run on {sample.label}: {error}") from error
            sizes = sizes_in(feeds, ports)
            if min(sizes.values(), default=2) >= 2 and all(dim.isidentifier() for dim in sizes):
                return feeds

    declared = interface_of(inputs, [])
    failures: list[RunError] = []

    def run(feeds: Mapping[str, Any]) -> Arrays:
        for name, array in feeds.items():
            declared.check_sizes(name, array.shape)
        try:
            return eager(feeds)
        except RunError as error:
            failures.append(error)
            raise

    for ranges in _sizes_to_try(inputs):
        try:
            return Inventor(ports, {}, run, ranges).cases()[0].sample.feeds
        except InputError as error:
            if not str(error).startswith("no made-up"):
                raise
    cause = str(failures[0]) if failures else "its outputs are empty or not finite."
    advice = " A 16-bit checkpoint may need --dtype float32." if "Half" in cause or "BFloat" in cause else ""
    raise InputError(
        f"the model does not run on made-up inputs: {cause}\nCheck --input, or give real --inputs.{advice}"
    )


def _sizes_to_try(inputs: InputSpecs) -> list[dict[str, tuple[int, int]]]:
    """Each fixes some sizes, and leaves the rest to the search. A small batch keeps tracing cheap."""
    places = inputs.dims().places
    has_rows = any(len(port.shape or ()) > 1 for port in inputs.ports.values())
    leading = [name for name in places if has_rows and all(axis == 0 for _, axis in places[name])]
    batches = {
        name: inputs.ranges.get(name, (0, None))[0]
        for name in places
        if name in leading or "batch" in name.lower()
    }
    within = {name: high for name, (_, high) in _sample_ranges(inputs).items()}
    attempts = (batches, within | batches, dict.fromkeys(leading, _LEADING_LENGTH) | within)
    return [{name: (max(size, 2),) * 2 for name, size in (each | inputs.sizes).items()} for each in attempts]


def _doubled(array: Any, port: Port) -> Any:
    for axis, dim in enumerate(port.shape or ()):
        array = np.repeat(array, 2, axis) if isinstance(dim, str) and array.shape[axis] == 1 else array
    return array


def _sample_ranges(inputs: InputSpecs) -> dict[str, tuple[int, int]]:
    """The low end of each declared range, where a run is cheap."""
    reach = {name: (low, 4 * max(low, 8), high) for name, (low, high) in inputs.ranges.items()}
    return {name: (low, min(near, high or near)) for name, (low, near, high) in reach.items()}
