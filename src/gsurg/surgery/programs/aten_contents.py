"""What a torch program's values hold: the stored ones themselves, and the sizes of the computed ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.arrays import to_array
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program


def stored_values(program: Program) -> Iterator[tuple[str, Any]]:
    names = Interface.of(program.model).names(program.model)
    for node, tensor in nodes.weights(program.model).items():
        if type(tensor) in (torch.Tensor, torch.nn.Parameter):
            yield names[node], to_array(tensor)


def element_counts(program: Program, feeds: Arrays) -> dict[str, int]:
    """Count the elements of each tensor whose size follows from the inputs' shapes."""
    names = Interface.of(program.model).names(program.model)
    sizes = {
        dim.node.expr: size
        for node in nodes.user_inputs(program.model)
        for dim, size in zip(
            getattr(nodes.example(node), "shape", ()), np.shape(feeds[names[node]]), strict=False
        )
        if isinstance(dim, torch.SymInt)
    }
    counts = {}
    for node in program.model.graph.nodes:
        if isinstance(example := nodes.example(node), torch.Tensor):
            count = example.numel()
            count = count.node.expr.xreplace(sizes) if isinstance(count, torch.SymInt) else count
            if getattr(count, "is_number", True):
                counts[names[node]] = int(count)
    return counts
