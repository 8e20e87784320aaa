"""Takes an ATen program to ExecuTorch's edge dialect, and that to a `.pte` file for XNNPACK."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from executorch import exir
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.config.xnnpack_config import XNNPartitionerConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.exir.passes.sym_shape_eval_pass import ConstraintBasedSymShapeEvalPass
from executorch.exir.tensor import TensorSpec
from torch.export import ExportedProgram
from torch.fx import GraphModule

from gsurg.surgery.errors import CheckError, Error, brief
from gsurg.surgery.graph.aten import bounded, nodes
from gsurg.surgery.graph.aten.interface import SMALLEST_TRACED, Interface
from gsurg.surgery.graph.aten.rebuild import clone, flatten_call, make_parameter
from gsurg.surgery.graph.aten.retrace import retraced, tracing
from gsurg.surgery.graph.aten.values import largest
from gsurg.surgery.private_api.executorch import compile_config, to_edge_for
from gsurg.surgery.private_api.torch import pytree, set_range

_MOST_AXES = 6
"""The highest rank that XNNPACK allows a tensor."""


@dataclass(frozen=True)
class Lowered:
    data: bytes
    partitioned: ExportedProgram
    """The program with a call for each partition, and the operators that are left to ExecuTorch's own kernels."""


def to_edge(program: ExportedProgram) -> ExportedProgram:
    """Convert to the edge dialect. Operators that XNNPACK can take whole, such as `linear`, are not decomposed."""

    def convert(source: ExportedProgram) -> ExportedProgram:
        flatten_call(source)
        return to_edge_for(_partitioner(), source)

    edge = retraced(program, convert, unroll=True)
    for dim, size in Interface.of(program).input_sizes(edge):
        if isinstance(dim, str) and (isinstance(size, int) or size.node.expr.is_number):
            raise ValueError(f"it fixes {dim} at {size}. Export with a fixed size")
    return edge


def to_pte(program: ExportedProgram) -> Lowered:
    interface = Interface.of(program)
    # ExecuTorch copies a parameter for each partition that reads it, but fails on such a constant.
    for node, spec in nodes.placeholders(program):
        if len(node.users) > 1:
            make_parameter(program, spec)
    with tracing(), _quiet_partitioner():
        manager = exir.EdgeProgramManager(program, compile_config=compile_config()).to_backend(_partitioner())
        partitioned = clone(manager.exported_program())
        state = list(partitioned.graph_signature.buffers_to_mutate.values())
        config = exir.ExecutorchBackendConfig(
            passes=[InitializedMutableBufferPass([name.replace(".", "_").lower() for name in state])],
            sym_shape_eval_pass=_PlanForDeclaredSizes(partitioned, interface),
        )
        return Lowered(bytes(manager.to_executorch(config).buffer), partitioned)


def _partitioner() -> XnnpackPartitioner:
    return XnnpackPartitioner(
        [type(each.__name__, (_WithinLimits, each), {}) for each in ALL_PARTITIONER_CONFIGS]
    )


class _WithinLimits(XNNPartitionerConfig):
    """Keeps out of XNNPACK the nodes that its partitioner would accept, and that it would then fail on."""

    def check_constraints(self, node: torch.fx.Node, ep: ExportedProgram) -> bool:
        tensors = filter(nodes.is_tensor, (node, *node.all_input_nodes))
        if any(nodes.example(each).ndim > _MOST_AXES for each in tensors):
            return False
        if nodes.op(node) == "unsqueeze_copy" and nodes.dynamic_axes(node) > 1:
            return False
        # XNNPACK drops a clone, and a partition that gives the original too would then have one output twice.
        if nodes.op(node) == "clone" and len(node.all_input_nodes[0].users) > 1:
            return False
        return bool(super().check_constraints(node, ep))


@contextmanager
def _quiet_partitioner() -> Iterator[None]:
    """Silence the partitioner's warning that operators may have been decomposed early. `to_edge` kept them whole."""
    logger = logging.getLogger(XnnpackPartitioner.__module__)
    disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = disabled


class _PlanForDeclaredSizes(ConstraintBasedSymShapeEvalPass):
    """Plans memory for the declared ranges. torch's own may be narrower, since a traced guard shrinks them silently."""

    def __init__(self, program: ExportedProgram, interface: Interface) -> None:
        super().__init__()
        ranges = (each for axes in interface.axis_bounds.values() for each in axes)
        self._bounds = [
            (size, low, high)
            for (_, size), (low, high) in zip(interface.input_sizes(program), ranges, strict=True)
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol and high is not None
        ]

    def call(self, module: GraphModule) -> Any:
        for size, low, high in self._bounds:
            set_range(size, min(max(low, SMALLEST_TRACED), high), high)
        bounded.as_items(module)
        # ExecuTorch bounds each term by itself, and so gets far too much for `T * (T + 1) // T`.
        known: dict[Any, int | None] = {}

        def tight(size: Any) -> Any:
            if not isinstance(size, torch.SymInt):
                return size
            if size.node.expr not in known:
                known[size.node.expr] = largest(size)
            return known[size.node.expr] or size

        graphs = (each.graph for each in nodes.graph_modules(module))
        for spec in pytree.tree_leaves([node.meta.get("spec") for graph in graphs for node in graph.nodes]):
            if isinstance(spec, TensorSpec):
                spec.shape, spec.stride = list(map(tight, spec.shape)), tuple(map(tight, spec.stride))
        return super().call(module)


@contextmanager
def explaining_failures(program: ExportedProgram) -> Iterator[None]:
    """Turn a failure to lower into a CheckError with the model's source line. ExecuTorch names only an operator."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        text = str(error).partition("Original traceback")[0]
        named = set(re.findall(r"\w+(?:::|\.)(?=(\w+))", text))
        calls = nodes.calls(program.graph_module)
        culprit = next((node for node in calls if nodes.op(node).rpartition("::")[2] in named), None)
        where = f"It stopped at {nodes.locate(culprit)}\n" if culprit else ""
        raise CheckError(
            f"ExecuTorch cannot lower the program: {brief(Exception(text))}.\n{where}"
            "Replace the operator with a pass of your own, or leave it out with `gsurg export --module` or --call."
        ) from error
