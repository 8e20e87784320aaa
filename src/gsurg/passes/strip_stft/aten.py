"""`strip-stft` on a torch program."""

from dataclasses import replace
from typing import Any

import onnx_ir as ir
import torch
from torch.export import ExportedProgram

from gsurg.passes._shared.signal.mirror import OnnxMirror
from gsurg.passes._shared.spectral.torch_stft import settings_of
from gsurg.passes.strip_stft.search import find, record
from gsurg.passes.strip_stft.spectrum import frame_count
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.interface import SMALLEST_TRACED, Interface
from gsurg.surgery.graph.aten.rebuild import hint
from gsurg.surgery.graph.aten.reexport import Tensors, examples_for, with_inputs
from gsurg.surgery.graph.onnx.graphs import name_of
from gsurg.surgery.run.context import PassContext


def run(program: ExportedProgram, context: PassContext, *, at: str) -> ExportedProgram:
    editor = Editor(program)
    program, old = editor.program, Interface.of(editor.program)
    mirror = OnnxMirror(context.program.succeeded_by(program))
    _describe_transforms(mirror, editor)
    source, found = find(mirror, context, at)
    cut, step, audio_name = mirror.sources[found.cut], found.transform, name_of(source)
    place, audio = list(old.inputs).index(audio_name), old.inputs[audio_name]
    name = "features" if "features" not in (*old.inputs, *old.outputs) else "spectral_features"
    record(found, audio_name, name, False, context)
    time = found.condition["time_axis"] if found.condition else len(audio) - 1
    dropped = sum(each.get("before_start") == "drop" for each in found.steps)

    # Outside the program, a complex value is a real one with a last axis of 2.
    sizes, roles = [*nodes.example(cut).shape, *([2] if nodes.is_complex(cut) else [])], step["axes"]
    named = {"batch": audio[0], "frames": "frames"}
    shape = tuple(
        size if isinstance(size, int) else named[role] for size, role in zip(sizes, roles, strict=True)
    )
    inputs = dict((name, shape) if n == audio_name else (n, s) for n, s in old.inputs.items())
    ranges = {dim: bounds for dim, bounds in old.ranges.items() if dim != audio[time]}
    if "frames" in shape:
        low, high = old.ranges.get(str(audio[time]), (SMALLEST_TRACED, None))
        ranges["frames"] = (
            max(frame_count(step, low - dropped), SMALLEST_TRACED),
            high and frame_count(step, high - dropped),
        )
    examples = examples_for(program, old.inputs)
    dummy = examples[place]
    examples[place] = torch.zeros([hint(size) for size in sizes])

    def adapt(given: Tensors) -> tuple[Tensors, dict[str, torch.Tensor]]:
        """Feed the features in at the cut. The graph may still read the audio's sizes, so that gets silence."""
        fed, lengths = given[place], list[Any](dummy.shape)
        if "frames" in shape:
            frames = fed.shape[roles.index("frames")] + step["drop_frames"]
            lengths[time] = (
                (frames - 1) * step["hop_length"] + len(step["window"]) - sum(step["pad"]) + dropped
            )
        if isinstance(audio[0], str) and time > 0:
            lengths[0] = fed.shape[roles.index("batch")]
        inner = torch.view_as_complex(fed) if nodes.is_complex(cut) else fed
        return [*given[:place], fed.new_zeros(lengths, dtype=dummy.dtype), *given[place + 1 :]], {
            cut.name: inner
        }

    return with_inputs(program, replace(old, inputs=inputs, ranges=ranges), examples, adapt)


def _describe_transforms(mirror: OnnxMirror, editor: Editor) -> None:
    """Give the mirror's convolutions and STFTs the settings that the search reads."""
    for mirrored in mirror.model.graph:
        node = mirror.sources[mirrored.outputs[0]]
        if mirrored.op_type == "Conv":
            given = nodes.arguments(node)
            pads = [] if isinstance(given["padding"], str) else given["padding"]
            mirrored.attributes.add(ir.AttrInt64s("strides", given["stride"]))
            mirrored.attributes.add(ir.AttrInt64s("pads", [*pads, *pads]))
        elif mirrored.op_type == "fft_rfft":
            mirrored.op_type, mirrored.meta["n_fft"] = "DFT", nodes.arguments(node)["n"]
        elif mirrored.op_type == "stft" and (given := settings_of(node, editor))["window"] is not None:
            mirrored.op_type = "STFT"
            window = given["window"] / given["n_fft"] ** (0.5 * given["normalized"])
            mirrored.meta["framing"] = {"hop_length": given["hop_length"], "window": window}
