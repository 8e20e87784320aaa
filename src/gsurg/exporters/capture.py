"""Traces the flat module, with `torch.export` or with the legacy ONNX exporter."""

import contextlib
import io
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch.export import ExportedProgram

from gsurg.exporters import explain
from gsurg.exporters.flat import EagerRunner, FlatModule, untouched
from gsurg.exporters.specs import InputSpecs
from gsurg.exporters.tracing.findings import Findings, decisions_in
from gsurg.exporters.tracing.shadows import namespaces_of
from gsurg.exporters.tracing.tracer import Tracer
from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import SMALLEST_TRACED, Interface, bounds
from gsurg.surgery.graph.aten.rebuild import drop_unused
from gsurg.surgery.graph.aten.reexport import dynamic_shapes
from gsurg.surgery.graph.aten.retrace import rename, tracing
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.private_api.torch import set_range, value_range, without_legacy_onnx_log

LAST_LEGACY_OPSET = 20
"""The highest opset that torch's legacy exporter writes."""

Way = Literal["non-strict", "unshadowed", "strict", "legacy"]
WAYS: dict[Way, str] = {
    "non-strict": "non-strict torch.export",
    "unshadowed": "non-strict torch.export with Python's built-ins as they are",
    "strict": "strict torch.export",
    "legacy": "the legacy ONNX exporter",
}


@dataclass
class Captured:
    model: ExportedProgram | Path
    findings: Findings
    notes: list[str] = field(default_factory=list)
    traced_up_to: dict[str, int] = field(default_factory=dict)
    """Each dimension for which the trace holds only up to a size below the top of its declared range."""


def interface_of(inputs: InputSpecs, outputs: list[str]) -> Interface:
    shapes = {name: tuple(dim or 0 for dim in port.shape or ()) for name, port in inputs.ports.items()}
    ranges = {name: inputs.ranges.get(name, (1, None)) for name in inputs.dims().places}
    return Interface(shapes, tuple(outputs), ranges)


def capture(eager: EagerRunner, feeds: Arrays, way: Way, gated: Collection[str]) -> Captured:
    """Trace with `torch.export`, with a gate on the branches at these lines. Raises CheckError."""
    flat, example = eager.flat, eager.tensors(feeds)
    interface = interface_of(eager.inputs, eager.names)
    namespaces = namespaces_of(lambda: eager(feeds)) if way == "non-strict" else []
    tracer = Tracer(flat, example, interface, namespaces, gated)
    flat.around = None if way == "strict" else tracer.active
    try:
        # torch prints the partial graph when it fails.
        with tracing(), untouched(flat), contextlib.redirect_stderr(io.StringIO()):
            shapes = (dynamic_shapes(interface),)
            program = torch.export.export(flat, example, dynamic_shapes=shapes, strict=way == "strict")
    except MemoryError:
        raise
    except Exception as error:
        raise CheckError(
            explain.failure("torch.export cannot capture the model", error, tracer.findings)
        ) from error
    finally:
        flat.around = None

    captured = Captured(program, tracer.findings)
    if dropped := drop_unused(program):
        captured.notes.append(f"dropped {dropped:,} unused weight{'' if dropped == 1 else 's'}")
    _drop_wrapper(program, interface)
    _with_traced_ranges(program, interface, eager.inputs, captured).attach(program)
    return captured


def capture_legacy(eager: EagerRunner, feeds: Arrays, opset: int, path: Path) -> Captured:
    """Trace with TorchScript, and write ONNX to `path`. Raises CheckError."""
    flat, example, ports = eager.flat, eager.tensors(feeds), eager.inputs.ports
    axes = {
        name: {axis: dim for axis, dim in enumerate(port.shape or ()) if isinstance(dim, str)}
        for name, port in ports.items()
    }
    try:
        with torch.no_grad(), untouched(flat), without_legacy_onnx_log():
            torch.onnx.export(
                torch.jit.trace(flat, example, check_trace=False) if is_scripted(flat) else flat,
                example,
                str(path),
                dynamo=False,
                opset_version=min(opset, LAST_LEGACY_OPSET),
                do_constant_folding=False,
                input_names=list(ports),
                output_names=eager.names,
                dynamic_axes=axes,
            )
    except (MemoryError, OSError):
        raise
    except Exception as error:
        raise CheckError(
            explain.failure("the legacy exporter cannot convert the model", error, None)
        ) from error
    return Captured(path, Findings(decisions_in(lambda: eager(feeds))))


def is_scripted(flat: FlatModule) -> bool:
    return any(isinstance(module, torch.jit.ScriptModule) for module in flat.modules())


def _drop_wrapper(program: ExportedProgram, interface: Interface) -> None:
    """Remove the wrapper from the module paths, and give the inputs the user's names."""
    for node in nodes.calls(program.graph_module):
        stack = node.meta.get("nn_module_stack", {})
        node.meta["nn_module_stack"] = {
            key: (re.sub(r"^model(\.|$)", "", path), kind) for key, (path, kind) in stack.items()
        }
    taken = {node.name for node in program.graph.nodes}
    specs = dict(nodes.placeholders(program))
    for name, node in zip(interface.inputs, nodes.user_inputs(program), strict=True):
        if torch.fx.Graph().placeholder(name).name == name and name not in taken and name != "self":
            for output in program.graph_signature.output_specs:
                output.target = name if output.target == node.name else output.target
            rename(node, name)
            node.target = specs[node].arg.name = name
    drop_unused(program)


def _with_traced_ranges(
    program: ExportedProgram, interface: Interface, inputs: InputSpecs, captured: Captured
) -> Interface:
    """Take over the ranges that tracing narrowed, which torch does silently, but keep each declared one."""
    ranges, symbols = dict(interface.ranges), interface.symbols(program)
    sizes: dict[Any, Any] = {
        size.node.expr: size for _, size in interface.input_sizes(program) if isinstance(size, torch.SymInt)
    }
    for symbol, ours in symbols.items():
        name, (low, high) = str(ours), bounds(program.range_constraints.get(symbol))
        if name not in ranges:
            continue
        start, top = ranges[name]
        if top is not None and (top > (high or top) or low > max(start, SMALLEST_TRACED)):
            # The other path may compute the same, as when it skips an empty padding. The check decides.
            if high and high < top:
                captured.traced_up_to[name] = high
            program.range_constraints[symbol] = value_range(max(start, SMALLEST_TRACED), top)
            set_range(sizes[symbol], max(start, SMALLEST_TRACED), top)
        # torch reports 2 as the low end of any dynamic size, so only a higher one comes from the code.
        low = low if low > SMALLEST_TRACED and name not in inputs.ranges else start
        if (low, top or high) != ranges[name]:
            ranges[name] = low, top or high
            captured.notes.append(f"the model's code limits {name} to {low}..{top or high or ''}")
    return replace(interface, ranges=ranges)
