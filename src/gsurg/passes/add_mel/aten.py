"""`add-mel` on a torch program."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.nn import functional

from gsurg.passes.add_mel.plan import MelPlan
from gsurg.passes.add_mel.settings import DEVIATION_EPSILON, MelSettings
from gsurg.surgery.graph.aten.interface import SMALLEST_TRACED, Interface
from gsurg.surgery.graph.aten.reexport import Tensors, examples_for, with_inputs
from gsurg.surgery.run.context import PassContext


def run(program: ExportedProgram, context: PassContext, **options: Any) -> ExportedProgram:
    old = Interface.of(program)
    plan = MelPlan.make(context, "waveform" if "audio" in (*old.inputs, *old.outputs) else "audio", **options)
    name, settings = plan.features.name, plan.settings
    place, shape, axis = list(old.inputs).index(name), old.inputs[name], plan.roles.index("frames")
    examples = examples_for(program, old.inputs)
    examples[place] = torch.zeros(len(examples[place]), settings.samples_for(examples[place].shape[axis]))

    # A fixed length stays fixed, since ExecuTorch needs a largest size.
    ranges = {dim: bounds for dim, bounds in old.ranges.items() if dim != shape[axis]}
    if plan.length is None:
        low, high = old.ranges.get(str(shape[axis]), (SMALLEST_TRACED, None))
        shortest = max(settings.samples_for(low), settings.n_fft)
        ranges["samples"] = shortest, high and settings.samples_for(high)
    audio = plan.audio, (shape[0], plan.length or "samples")
    inputs = dict(audio if each[0] == name else each for each in old.inputs.items())
    kernel, filters = (
        torch.from_numpy(settings.kernel()),
        torch.from_numpy(settings.filters().astype(np.float32)),
    )

    def adapt(given: Tensors) -> tuple[Tensors, dict[str, torch.Tensor]]:
        return [*given[:place], _front_end(given[place], plan, kernel, filters), *given[place + 1 :]], {}

    return with_inputs(program, replace(old, inputs=inputs, ranges=ranges), examples, adapt)


def _front_end(
    audio: torch.Tensor, plan: MelPlan, kernel: torch.Tensor, filters: torch.Tensor
) -> torch.Tensor:
    settings, bins, x = plan.settings, filters.shape[1], audio[:, None]
    if settings.remove_dc and not settings.is_kaldi:
        x = x - x.mean(2, keepdim=True)
    if settings.preemphasis and not settings.is_kaldi:
        x = x - settings.preemphasis * functional.pad(x[..., :-1], [1, 0])
    x = functional.pad(x, [settings.edge] * 2, settings.pad_mode) if settings.edge else x
    x = functional.conv1d(x, kernel, stride=settings.hop_length)
    x = x[..., :-1] if settings.drops_last_frame else x
    x = x[:, :bins] * x[:, :bins] + x[:, bins:] * x[:, bins:]
    x = functional.conv1d(x if settings.power == 2 else x ** (settings.power / 2), filters[..., None])
    if settings.log != "none":
        x = (
            x + settings.floor if settings.is_nemo else x.clamp(min=settings.floor)
        ).log() * settings.log_scale()
    if settings.top_db is not None:
        x = x.maximum(x.amax((1, 2) if settings.top_db_over == "clip" else (0, 1, 2), True) - settings.top_db)
    x = x if settings.normalize == "none" else _normalised(x, settings)
    x = x if (settings.scale, settings.offset) == (1, 0) else x * settings.scale + settings.offset
    x = x if plan.roles.index("bands") < plan.roles.index("frames") else x.transpose(1, 2)
    return x.unsqueeze(plan.roles.index(1)) if 1 in plan.roles else x


def _normalised(x: torch.Tensor, settings: MelSettings) -> torch.Tensor:
    x = x[..., :-1] if settings.is_nemo else x
    x = x - x[..., :1]  # silence then gives exact zeros, where the mean alone would leave its rounding error
    x = x - x.mean(2, keepdim=True)
    x = x / (x.std(2, keepdim=True) + DEVIATION_EPSILON) if settings.normalize == "deviation" else x
    return functional.pad(x, [0, 1]) if settings.is_nemo else x
