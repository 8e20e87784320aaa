"""Traces the flat module, with `torch.export` or with the legacy ONNX exporter."""

import contextlib
import io
import re
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from gsurg.exporters.flat import FlatModule, untouched
from gsurg.exporters.specs import InputSpecs
from gsurg.exporters.substitutes import KeepSizesDynamic, integer_buffers, integers_as_constants
from gsurg.surgery.errors import CheckError, InputError, brief
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import Interface, bounds
from gsurg.surgery.graph.aten.rebuild import drop_unused
from gsurg.surgery.graph.aten.reexport import dynamic_shapes
from gsurg.surgery.graph.aten.retrace import rename, tracing
from gsurg.surgery.private_api.torch import without_legacy_onnx_log

LAST_LEGACY_OPSET = 20
"""The highest opset that torch's legacy exporter writes."""
_STRICT, _FROZEN = "strict torch.export", "torch.export with its integer buffers as constants"
_ADVICE = {
    r"specialized it to be a constant|Constraints violated|ConstraintViolation|Conflicts between": (
        "The code fixes or limits a size that is declared dynamic. Give that axis a number or another range."
    ),
    r"data-dependent|Data-dependent|GuardOnDataDependent": (
        "The code branches on a tensor's values. Fix the sizes in --input, export the part before or after it "
        "with --module or --call, or freeze the branch with --exporter legacy."
    ),
    r"[cC]omplex|polar|stft|fft_": (
        "Export to .pt2, then run `gsurg apply MODEL.pt2 --pass split-complex -o MODEL.onnx`."
    ),
    r"[oO]pset version": "Try a higher --opset, or leave out --exporter legacy.",
    r"": "Export the part before or after it with --module or --call.",
}


def interface_of(inputs: InputSpecs, outputs: list[str]) -> Interface:
    shapes = {name: tuple(dim or 0 for dim in port.shape or ()) for name, port in inputs.ports.items()}
    ranges = {name: inputs.ranges.get(name, (1, None)) for name in inputs.dims().places}
    return Interface(shapes, tuple(outputs), ranges)


def capture(
    flat: FlatModule,
    example: tuple[torch.Tensor, ...],
    inputs: InputSpecs,
    outputs: list[str],
    notes: list[str],
) -> ExportedProgram:
    """Try each way of `torch.export` in turn, and add to `notes` which worked. Raises CheckError if none does."""
    if _is_scripted(flat):
        raise InputError(
            "torch.export cannot capture TorchScript. Write a .onnx file, with --exporter legacy."
        )
    interface = interface_of(inputs, outputs)
    errors: list[Exception] = []
    dynamic = (dynamic_shapes(interface),)
    ways: dict[str, list[Any]] = {"non-strict torch.export": [KeepSizesDynamic()], _STRICT: []}
    if integer_buffers(flat):
        ways[_FROZEN] = [KeepSizesDynamic(), integers_as_constants(flat)]
    for way, modes in ways.items():
        try:
            with contextlib.ExitStack() as stack:
                # torch prints the partial graph when it fails.
                for mode in (tracing(), untouched(flat), contextlib.redirect_stderr(io.StringIO()), *modes):
                    stack.enter_context(mode)
                program = torch.export.export(flat, example, dynamic_shapes=dynamic, strict=way == _STRICT)
            break
        except MemoryError:
            raise
        except Exception as error:
            errors.append(error)
    else:
        raise CheckError(
            _explain("torch.export cannot capture the model, strict or not", errors[0])
        ) from errors[0]

    cause = f", since non-strict capture stops at {_place(errors[0])[0] or 'an error'}" if errors else ""
    notes.append(f"captured by {way}{cause}")
    if dropped := drop_unused(program):
        notes.append(f"dropped {dropped:,} unused weight{'' if dropped == 1 else 's'}")
    _drop_wrapper(program, interface)
    _with_traced_ranges(program, interface, inputs, notes).attach(program)
    return program


def capture_legacy(
    flat: FlatModule,
    example: tuple[torch.Tensor, ...],
    inputs: InputSpecs,
    outputs: list[str],
    opset: int,
    path: Path,
) -> None:
    axes = {
        name: {axis: dim for axis, dim in enumerate(port.shape or ()) if isinstance(dim, str)}
        for name, port in inputs.ports.items()
    }
    try:
        with torch.no_grad(), untouched(flat), without_legacy_onnx_log():
            torch.onnx.export(
                torch.jit.trace(flat, example, check_trace=False) if _is_scripted(flat) else flat,
                example,
                str(path),
                dynamo=False,
                opset_version=min(opset, LAST_LEGACY_OPSET),
                do_constant_folding=False,
                input_names=list(inputs.ports),
                output_names=outputs,
                dynamic_axes=axes,
            )
    except (MemoryError, OSError):
        raise
    except Exception as error:
        raise CheckError(_explain("the legacy exporter cannot convert the model", error)) from error


def _is_scripted(flat: FlatModule) -> bool:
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
    program: ExportedProgram, interface: Interface, inputs: InputSpecs, notes: list[str]
) -> Interface:
    """Take over the ranges that tracing narrowed, which torch does silently. Raises CheckError if one was declared."""
    ranges = dict(interface.ranges)
    for symbol, ours in interface.symbols(program).items():
        name, (low, high) = str(ours), bounds(program.range_constraints.get(symbol))
        if name not in ranges:
            continue
        wanted = ranges[name][1]
        if high is not None and wanted is not None and high < wanted:
            raise CheckError(
                f"the captured graph holds only up to {name}={high}, since the code takes another path beyond "
                f"that. Declare {name}={ranges[name][0]}..{high}."
            )
        # torch reports 2 as the low end of any dynamic size, so only a higher one comes from the code.
        low = low if low > 2 and name not in inputs.ranges else ranges[name][0]
        if (low, wanted or high) != ranges[name]:
            ranges[name] = low, wanted or high
            notes.append(f"the model's code limits {name} to {low}..{wanted or high or ''}")
    return replace(interface, ranges=ranges)


def _place(error: BaseException) -> tuple[str, str]:
    """Find the user's file and line in an error's traceback, or else in its text, where some errors have it."""
    found = nodes.source_line("".join(traceback.format_tb(error.__traceback__)))
    return found if found[0] else nodes.source_line(str(error))


def _explain(problem: str, error: Exception) -> str:
    place, code = _place(error)
    cause = brief(Exception(re.split(r"\n\n|\[Caused by", str(error).strip())[0]), limit=400)
    advice = next(
        text for pattern, text in _ADVICE.items() if re.search(pattern, f"{type(error).__name__} {cause}")
    )
    return f"{problem}: {cause}.\n" + (f"  {place}: {code}\n" if place else "") + advice
