"""`strip-stft` on a torch program."""

from dataclasses import replace
from typing import Any

import onnx_ir as ir
import torch
from torch.export import ExportedProgram

from gsurg.passes._shared.signal.mirror import OnnxMirror
from gsurg.passes._shared.spectral.torch_stft import settings_of
from gsurg.passes.strip_stft.search import find, record
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.interface import SMALLEST_TRACED, Interface
from gsurg.surgery.graph.aten.rebuild import hint
from gsurg.surgery.graph.aten.reexport import Tensors, examples_for, with_inputs
from gsurg.surgery.run.context import PassContext


def run(program: ExportedProgram, context: PassContext, *, at: str) -> ExportedProgram:
    editor = Editor(program)
    program, old = editor.program, Interface.of(editor.program)
    mirror = OnnxMirror(context.program.succeeded_by(program))
    _describe_transforms(mirror, editor)
    source, value, step = find(mirror, context, at)
    cut, place = mirror.sources[value], list(old.inputs).index(step["input"])
    step["output"] = "features" if "features" not in (*old.inputs, *old.outputs) else "spectral_features"
    record(step, context)

    # Outside the program, a complex value is a real one with a last axis of 2.
    sizes = [*nodes.example(cut).shape, *([2] if nodes.is_complex(cut) else [])]
    audio, roles = old.inputs[step["input"]], step["axes"]
    named = {"batch": audio[0], "frames": "frames"}
    shape = tuple(
        size if isinstance(size, int) else named[role] for size, role in zip(sizes, roles, strict=True)
    )
    inputs = dict((step["output"], shape) if n == source.name else (n, s) for n, s in old.inputs.items())
    ranges = {dim: bounds for dim, bounds in old.ranges.items() if dim != audio[-1]}
    if "frames" in shape:
        low, high = old.ranges.get(str(audio[-1]), (SMALLEST_TRACED, None))
        ranges["frames"] = max(_frames(step, low), SMALLEST_TRACED), high and _frames(step, high)
    examples = examples_for(program, old.inputs)
    dummy_shape = list(examples[place].shape)
    examples[place] = torch.zeros([hint(size) for size in sizes])

    def adapt(given: Tensors) -> tuple[Tensors, dict[str, torch.Tensor]]:
        """Feed the features in at the cut. The graph may still read the audio's sizes, so that gets silence."""
        fed, lengths = given[place], list[Any](dummy_shape)
        if "frames" in shape:
            frames = fed.shape[roles.index("frames")] + step["drop_frames"]
            lengths[-1] = (frames - 1) * step["hop_length"] + len(step["window"]) - sum(step["pad"])
        if isinstance(audio[0], str) and len(audio) > 1:
            lengths[0] = fed.shape[roles.index("batch")]
        inner = torch.view_as_complex(fed) if nodes.is_complex(cut) else fed
        return [*given[:place], fed.new_zeros(lengths), *given[place + 1 :]], {cut.name: inner}

    return with_inputs(program, replace(old, inputs=inputs, ranges=ranges), examples, adapt)


def _frames(step: dict[str, Any], samples: int) -> int:
    last_start = samples + sum(step["pad"]) - len(step["window"])
    return int(last_start // step["hop_length"] + 1 - step["drop_frames"])


def _describe_transforms(mirror: OnnxMirror, editor: Editor) -> None:
    """Give the mirror's convolutions and STFTs the settings that the search reads."""
    for mirrored in mirror.model.graph:
        node = mirror.sources[mirrored.outputs[0]]
        if mirrored.op_type == "Conv":
            given = nodes.arguments(node)
            pads = [] if isinstance(given["padding"], str) else given["padding"]
            mirrored.attributes.add(ir.AttrInt64s("strides", given["stride"]))
            mirrored.attributes.add(ir.AttrInt64s("pads", [*pads, *pads]))
        elif mirrored.op_type == "stft" and (given := settings_of(node, editor))["window"] is not None:
            mirrored.op_type = "STFT"
            window = given["window"] / given["n_fft"] ** (0.5 * given["normalized"])
            mirrored.meta["framing"] = {"hop_length": given["hop_length"], "window": window}
