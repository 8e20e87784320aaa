"""Small torch modules for the tests of `fp16`, `fp32` and `int4`. Each is exported once."""

import copy
from functools import cache

import torch
from executorch.runtime import Runtime
from torch import nn


class Block(nn.Module):
    """Convolutions, a hand-written norm, a split and linear layers."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.up = nn.Conv1d(64, 64, 3, padding=1), nn.ConvTranspose1d(64, 64, 2, stride=2)
        self.gate, self.head = nn.Linear(64, 128), nn.Linear(64, 40)

    def forward(self, x):
        x = self.up(self.conv(x.transpose(1, 2)).relu()).transpose(1, 2)
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        first, second = self.gate(x).chunk(2, -1)
        return self.head(nn.functional.gelu(first) * second)


class Products(nn.Module):
    """Each way to write a product, a shared weight, a row of zeros, and a K that no block divides."""

    def __init__(self, **factors):
        super().__init__()
        self.factors = factors
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(64, 72), nn.Linear(72, 64, bias=False)
        self.shared, self.bias = nn.Parameter(torch.randn(64, 64) / 8), nn.Parameter(torch.randn(64) / 8)
        self.first.weight.data[5] = 0

    def forward(self, x):
        x = (self.second(self.first(x).relu()) @ self.shared.T).flip(1)
        return torch.addmm(self.bias, x[0], self.shared.t(), **self.factors)


@cache
def shared(kind, **factors):
    return kind(**factors)


@cache
def export(module, dtype=torch.float32):
    length = {1: torch.export.Dim("T", min=2, max=64)}
    example = torch.zeros(1, 9, 64, dtype=dtype)
    return torch.export.export(copy.deepcopy(module).to(dtype).eval(), (example,), dynamic_shapes=(length,))


def eager(module, x):
    return module(torch.from_numpy(x)).detach().float().numpy()


def in_executorch(path, x):
    method = Runtime.get().load_program(path).load_method("forward")
    return method.execute([torch.from_numpy(x)])[0].numpy().copy()


def types_of(program, *names):
    calls = (node for node in program.graph.nodes if any(name in str(node.target) for name in names))
    return [node.meta["val"].dtype for node in calls if node.op == "call_function"]


def kernels(path):
    from executorch.exir._serialize._program import deserialize_pte_binary

    return {
        each.name for each in deserialize_pte_binary(path.read_bytes()).program.execution_plan[0].operators
    }
