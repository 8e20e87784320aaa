"""Loads a torch model, works out how to call it, and finds inputs to trace it on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from gsurg.exporters import calling, kv_cache, source
from gsurg.exporters.capture import interface_of
from gsurg.exporters.flat import EagerRunner, FlatModule, untouched
from gsurg.exporters.settings import ExportSettings
from gsurg.exporters.specs import InputSpecs
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.ports import Arrays, Port, sizes_in
from gsurg.surgery.samples.feeding import Taker
from gsurg.surgery.samples.given import read_arrays, read_samples
from gsurg.surgery.samples.invent import Inventor
from gsurg.surgery.samples.pins import read_pins
from gsurg.surgery.samples.settings import SampleSettings

# The size to try for a first axis on which a small batch fails, so that it may be time: a typical count of frames.
_LEADING_LENGTH = 64
# Samples reach this many times a range's low end, or this many times 8. Longer ones only cost time.
_REACH, _SHORTEST_BASE = 4, 8


def load(reference: Any, settings: ExportSettings, samples: SampleSettings) -> EagerRunner:
    model = source.load(reference, settings.module, settings.dtype, settings.trust_remote_code)
    model, inputs, call = _signature(model, settings, samples)
    return EagerRunner(FlatModule(model, call), inputs, settings.output_names)


def _signature(
    model: nn.Module, settings: ExportSettings, samples: SampleSettings
) -> tuple[nn.Module, InputSpecs, calling.Caller]:
    """Return the module to trace, its inputs from the specs or the samples, and how to call it."""
    inputs, call = InputSpecs(), None
    if settings.kv_cache:
        with untouched(model):
            model, inputs, call = kv_cache.contract(model)
    known = set(inputs.ports)
    for spec in settings.specs:
        inputs.add(spec)
    if known and (extra := inputs.ports.keys() - known):
        raise InputError(f"--kv-cache has no input {min(extra)!r}. Set the ranges of B, S and P with --dim.")
    if samples.inputs and not known:
        unnamed = [Port(calling.first_parameter(model), "float32", (1, "T"))]
        inputs.read_off(read_arrays(samples, inputs.real_ports() or unnamed))
    if not inputs.ports:
        name = calling.first_parameter(model)
        raise InputError(
            f"say what the model takes: --input '{name}=f32[1,T=8..1000,64]', or samples with --inputs."
        )
    inputs.narrow(samples.dims)
    if settings.kv_cache:
        inputs.ranges.setdefault("P", (0, None))
    return model, inputs, call or calling.caller(model, settings.call, list(inputs.ports))


def example_for(eager: EagerRunner, samples: SampleSettings) -> Arrays:
    """Find inputs to trace on. No dynamic axis may have size 0 or 1, which torch would take for a fixed size."""
    inputs, ports = eager.inputs, eager.inputs.real_ports()
    pins = read_pins(samples.set, ports, "--set ")
    if samples.inputs:
        for sample in read_samples(samples, Taker(ports, pins, open=lambda: eager), []).samples:
            try:
                eager(sample.feeds)
            except RunError as error:
                raise InputError(f"the model does not run on {sample.label}: {error}") from error
            if feeds := traceable(sample.feeds, inputs):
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
            return Inventor(ports, {}, run, ranges, pins=pins).family().first.sample.feeds
        except InputError as error:
            if not str(error).startswith("no made-up"):
                raise
    cause = str(failures[0]) if failures else "its outputs are empty or not finite."
    advice = " A 16-bit checkpoint may need --dtype float32." if "Half" in cause or "BFloat" in cause else ""
    raise InputError(
        f"the model does not run on made-up inputs: {cause}\nCheck --input, or give real --inputs.{advice}"
    )


def _sizes_to_try(inputs: InputSpecs) -> list[dict[str, tuple[int, int]]]:
    """List the attempts to make up inputs. Each fixes some sizes, such as a small batch, and leaves the rest open."""
    places = inputs.dims().places
    has_rows = any(len(port.shape or ()) > 1 for port in inputs.ports.values())
    leading = [name for name in places if has_rows and all(axis == 0 for _, axis in places[name])]
    batches = {
        name: inputs.ranges.get(name, (0, None))[0]
        for name in places
        if name in leading or "batch" in name.lower()
    }
    within = {name: high for name, (_, high) in sample_ranges(inputs).items()}
    attempts = (batches, within | batches, dict.fromkeys(leading, _LEADING_LENGTH) | within)
    return [{name: (max(size, 2),) * 2 for name, size in (each | inputs.sizes).items()} for each in attempts]


def traceable(feeds: Arrays, inputs: InputSpecs) -> Arrays | None:
    """Return a sample in a form on which tracing keeps each dynamic axis dynamic, if it has one."""
    ports = inputs.real_ports()
    doubled = {port.name: _doubled(feeds[port.name], port) for port in ports}
    sizes, was = sizes_in(doubled, ports), sizes_in(feeds, ports)
    # Doubling one axis would break a relation such as P+S.
    is_consistent = sizes == was or all(dim.isidentifier() for dim in sizes)
    return doubled if min(sizes.values(), default=2) >= 2 and is_consistent else None


def _doubled(array: Any, port: Port) -> Any:
    """Repeat each dynamic axis of size 1, so that tracing keeps it dynamic."""
    for axis, dim in enumerate(port.shape or ()):
        array = np.repeat(array, 2, axis) if isinstance(dim, str) and array.shape[axis] == 1 else array
    return array


def sample_ranges(inputs: InputSpecs) -> dict[str, tuple[int, int]]:
    """Narrow each declared range to its low end, where a run is cheap."""
    reach = {
        name: (low, _REACH * max(low, _SHORTEST_BASE), high) for name, (low, high) in inputs.ranges.items()
    }
    return {name: (low, min(near, high or near)) for name, (low, near, high) in reach.items()}
