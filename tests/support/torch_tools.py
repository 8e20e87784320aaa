"""Builds torch programs, and runs each format without going through gsurg."""

import numpy as np
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils.parametrizations import weight_norm

import gsurg
from support import onnx_tools


class Lambda(nn.Module):
    """`function(self, *inputs)`, with the keyword arguments as its modules and buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, nn.Buffer(member) if isinstance(member, torch.Tensor) else member)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def noise(*shape, seed=0, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def program_of(module, *inputs, axis=None, low=None, high=None):
    """Plain `torch.export`, with one dynamic axis in each input."""
    shapes = None if axis is None else torch.export.ShapesCollection()
    for tensor in inputs if shapes is not None else ():
        shapes[tensor] = {axis % tensor.ndim: Dim.DYNAMIC(min=low, max=high)}
    return torch.export.export(module, inputs, dynamic_shapes=shapes)


def runner(path):
    """Takes tensors in order and gives the list of outputs, in the format's own runtime."""
    if path.suffix == ".onnx":
        names = [value.name for value in onnx_tools.as_proto(path).graph.input]
        run = onnx_tools.session(path, optimize=True)
        return lambda *inputs: list(run({n: x.numpy() for n, x in zip(names, inputs, strict=True)}).values())
    if path.suffix == ".pte":
        from executorch.runtime import Runtime

        program = Runtime.get().load_program(path.read_bytes())
        method = program.load_method("forward")
        return lambda *inputs, _=program: [x.numpy().copy() for x in method.execute(inputs)]
    module = torch.export.load(path).module()
    return lambda *inputs: [x.detach().numpy() for x in torch.utils._pytree.tree_leaves(module(*inputs))]


def snr(reference, result):
    reference, result = (
        (torch.view_as_real(x.resolve_conj()) if x.is_complex() else x).resolve_neg().detach().numpy()
        if isinstance(x, torch.Tensor)
        else np.asarray(x)
        for x in (reference, result)
    )
    return onnx_tools.snr(reference, result)


def ops(program):
    return [
        str(node.target).split(".")[-2] for node in program.graph.nodes if hasattr(node.target, "_schema")
    ]


def has_complex(program):
    values = torch.utils._pytree.tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    return any(isinstance(value, torch.Tensor) and value.is_complex() for value in values)


def stage(result, name):
    return next(each for each in result.report["stages"] if each["name"] == name)


def exported(module, spec):
    return gsurg.export(module.eval(), spec).model


def convolution(**options):
    torch.manual_seed(0)
    return nn.Sequential(weight_norm(nn.Conv1d(4, 6, 3, **options)), nn.ReLU()).eval()


def saved(program, path):
    torch.export.save(program, path)
    return path


def matches(module, run, shape, lengths):
    inputs = [noise(*shape, length, seed=length) for length in lengths]
    return [snr(module(x), run(x)[0]) > 90 for x in inputs] == [True] * len(lengths)


def eager(module, x):
    """Run a module on an array."""
    with torch.no_grad():
        return module(torch.from_numpy(x)).detach().numpy()
