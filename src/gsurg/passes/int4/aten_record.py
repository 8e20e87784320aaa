"""Records what each matrix is given, by taking all samples through a torch program node by node.

Only the values that later nodes still need are kept. Each sample runs twice: with the original weights, and
with those that are quantized so far.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument
from torch.fx import Node

from gsurg.passes._shared.quantization.gptq import Moments
from gsurg.passes._shared.quantization.matrix import Matrix, Results
from gsurg.passes.int4.aten_find import Use
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.arrays import to_value
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.nodes import compute
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.probing.torch_noise import FixedNoise

_Values = dict[Node, Any]


def record(
    program: ExportedProgram, uses: Mapping[Matrix, Sequence[Use]], feeds: Sequence[Arrays], done: Results
) -> Iterator[tuple[Matrix, Moments]]:
    products = {use.node: (matrix, use) for matrix, its in uses.items() for use in its}
    needed = nodes.ancestors(products)
    order = [node for node in program.graph.nodes if node in needed and node.op == "call_function"]
    last_reader = {each: node for node in order for each in node.all_input_nodes}
    streams = [(_start(program, each), _start(program, each)) for each in feeds]
    sums: dict[Matrix, Moments] = {}

    for node in order:
        rounded: _Values = {}
        if node in products:
            matrix, use = products[node]
            signal, weight, _ = use.operands
            moments = sums.setdefault(matrix, Moments(matrix.shape[1]))
            for pair in streams:
                moments.add(
                    *(each[signal].detach().float().reshape(-1, matrix.shape[1]).numpy() for each in pair)
                )
            if use is uses[matrix][-1]:
                yield matrix, sums.pop(matrix)
            if matrix in done:
                restored = torch.from_numpy(done[matrix].restore()).to(nodes.example(weight).dtype)
                rounded[weight] = restored.T if use.transposed else restored
        for exact, drifted in streams:
            exact[node] = _compute(node, exact)
            if not rounded and all(drifted[each] is exact[each] for each in node.all_input_nodes):
                drifted[node] = exact[node]
            else:
                drifted[node] = _compute(node, drifted | rounded)
            for spent in (each for each in node.all_input_nodes if last_reader[each] is node):
                del exact[spent], drifted[spent]


def _start(program: ExportedProgram, feeds: Arrays) -> _Values:
    inputs = zip(Interface.of(program).inputs, nodes.user_inputs(program), strict=True)
    return {
        **{
            node: spec.arg.value
            for node, spec in nodes.placeholders(program)
            if isinstance(spec.arg, ConstantArgument)
        },
        **{
            node: getattr(program.graph_module, node.target)
            for node in program.graph.find_nodes(op="get_attr")
        },
        **nodes.weights(program),
        **{node: to_value(feeds[name], nodes.example(node)) for name, node in inputs},
    }


def _compute(node: Node, values: _Values) -> Any:
    with torch.no_grad(), FixedNoise() if nodes.is_random(node) else nullcontext():
        return compute(node, values)
