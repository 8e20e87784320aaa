"""Wraps a model so that it takes and returns plain tensors, and runs it in eager torch."""

import copy
import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import nn

from gsurg.exporters.calling import Caller
from gsurg.exporters.source import failure
from gsurg.exporters.specs import InputSpecs
from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.aten.arrays import to_array, to_tensor
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.probing.torch_noise import FixedNoise

_CONTAINERS = (dict, OrderedDict, defaultdict, list, set)
ResultPath = tuple[tuple[bool, Any], ...]
"""The way to a tensor in a result: for each step, whether it is an attribute, and its key."""


class FlatModule(nn.Module):
    def __init__(self, model: nn.Module, call: Caller) -> None:
        super().__init__()
        self.model, self.call = model, call
        self.paths: list[ResultPath] = []
        self.around: Callable[[Sequence[torch.Tensor]], AbstractContextManager[Any]] | None = None
        """Gives the context in which the model runs while it is traced."""
        self.training = False

    def forward(self, *inputs: torch.Tensor) -> Any:
        with self.around(inputs) if self.around else nullcontext():
            result = self.call(self.model, *inputs)
        outputs = [_follow(result, path) for path in self.paths]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


class EagerRunner:
    """Runs the module on samples. The first run finds its outputs."""

    def __init__(self, flat: FlatModule, inputs: InputSpecs, output_names: Sequence[str]) -> None:
        self.flat, self.inputs = flat, inputs
        self.names = list(output_names)
        self.notes: list[str] = []
        self.pins_noise = True

    def tensors(self, feeds: Mapping[str, Any]) -> tuple[torch.Tensor, ...]:
        tensors = ((to_tensor(feeds[name]), port) for name, port in self.inputs.ports.items())
        return tuple(torch.view_as_complex(x).clone() if "complex" in port.type else x for x, port in tensors)

    def __call__(self, feeds: Mapping[str, Any]) -> Arrays:
        flat = self.flat
        # `torch.cond` compiles itself. Under a dispatch mode that fails, and so does every later export of a `cond`.
        with torch.no_grad(), untouched(flat.model), torch.compiler.set_stance("force_eager"):
            try:
                with FixedNoise() if self.pins_noise else nullcontext():
                    result = flat.call(flat.model, *self.tensors(feeds))
            except MemoryError:
                raise
            except Exception as error:
                raise RunError(failure(error)) from error
            if not flat.paths:
                self._find_outputs(result)
            return {
                name: to_array(_follow(result, path))
                for name, path in zip(self.names, flat.paths, strict=True)
            }

    def _find_outputs(self, result: Any) -> None:
        leaves = dict(_leaves(result, ()))
        paths = [path for path, leaf in leaves.items() if isinstance(leaf, torch.Tensor)]
        others = [f"{_name(path)} is a {type(x).__name__}" for path, x in leaves.items() if path not in paths]
        if not paths:
            raise InputError(
                f"the model returns no tensor: {', '.join(others[:3]) or 'it gives None'}. "
                "Pick one with --call, as in 'encode(x).latent_dist.mode()'."
            )
        self.notes += [f"left out, since it is no tensor: {other}" for other in others]
        found = [f"{name}_out" if name in self.inputs.ports else name for name in map(_name, paths)]
        if self.names and len(self.names) != len(found):
            raise InputError(
                f"--output-name gives {len(self.names)} names, but the model has {len(found)} outputs: "
                f"{', '.join(found[:12])}. Name each, or pick some with --call."
            )
        self.names = self.names or found
        if len({*self.names, *self.inputs.ports}) < len(self.names) + len(self.inputs.ports):
            raise InputError("two inputs or outputs have the same name. Give others with --output-name.")
        self.flat.paths = paths


@contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    """Put the model in evaluation mode, and afterwards undo what running it changed, such as a cache that it filled."""
    modules = list(model.modules())
    modes = {module: module.training for module in modules}
    # A lazy module's first run creates its weights, which must stay.
    attributes = [
        vars(module) for module in modules if not isinstance(module, nn.modules.lazy.LazyModuleMixin)
    ]
    containers = [each for own in attributes for each in (own, *own.values()) if type(each) in _CONTAINERS]
    copies = [copy.copy(each) for each in containers]
    buffers = [
        (buffer, buffer.clone())
        for buffer in model.buffers()
        if buffer.layout == torch.strided and not nn.parameter.is_lazy(buffer)  # no others can be compared
    ]
    model.eval()
    try:
        yield
    finally:
        for container, was in zip(containers, copies, strict=True):
            container.clear()
            container.extend(was) if isinstance(container, list) else container.update(was)
        for module, training in modes.items():
            module.training = training
        for buffer, content in buffers:
            if (buffer != content).any().item():  # `torch.equal` would be recorded as a branch of the model's
                buffer.data.copy_(content)


def _leaves(value: Any, path: ResultPath) -> Iterator[tuple[ResultPath, Any]]:
    steps: list[tuple[bool, Any]]
    if isinstance(value, Mapping):
        steps = [(False, key) for key in value]
    elif dataclasses.is_dataclass(value):
        steps = [(True, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        steps = [(True, name) for name in value._fields]
    elif isinstance(value, list | tuple):
        steps = [(False, index) for index in range(len(value))]
    else:
        yield from [] if value is None else [(path, value)]
        return
    for step in steps:
        yield from _leaves(_follow(value, (step,)), (*path, step))


def _follow(value: Any, path: ResultPath) -> Any:
    for is_attribute, key in path:
        value = getattr(value, key) if is_attribute else value[key]
    return value


def _name(path: ResultPath) -> str:
    keys = [key for _, key in path]
    return "_".join(map(str, keys if keys and isinstance(keys[0], str) else ["output", *keys]))
