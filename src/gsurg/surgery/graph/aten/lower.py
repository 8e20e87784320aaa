"""Takes an ATen program to ExecuTorch's edge dialect, and that to a `.pte` file for XNNPACK."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from executorch import exir
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS, UnsqueezeCopyConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.exir.passes.sym_shape_eval_pass import ConstraintBasedSymShapeEvalPass
from torch.export import ExportedProgram
from torch.fx import GraphModule

from gsurg.surgery.errors import brief
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.rebuild import clone, flatten_call
from gsurg.surgery.graph.aten.retrace import retraced, tracing
from gsurg.surgery.private_api.executorch import compile_config, to_edge_for
from gsurg.surgery.private_api.torch import set_range


@dataclass(frozen=True)
class Lowered:
    data: bytes
    partitioned: ExportedProgram
    """With a call for each partition, and the operators that are left to ExecuTorch's own kernels."""


def to_edge(program: ExportedProgram) -> ExportedProgram:
    """Operators that XNNPACK has a kernel for, such as `linear`, stay whole where it can take them."""

    def convert(source: ExportedProgram) -> ExportedProgram:
        flatten_call(source)
        return to_edge_for(_partitioner(), source)

    edge = retraced(program, convert, unroll=True)
    for shape, node in zip(Interface.of(program).inputs.values(), nodes.user_inputs(edge), strict=True):
        for dim, size in zip(shape, getattr(nodes.example(node), "shape", ()), strict=True):
            if isinstance(dim, str) and (isinstance(size, int) or size.node.expr.is_number):
                raise ValueError(
                    f"it fixes {dim} at {size}, as it does for an LSTM or a GRU. Export with a fixed size"
                )
    return edge


def to_pte(program: ExportedProgram) -> Lowered:
    interface = Interface.of(program)
    with tracing(), _unscolded():
        manager = exir.EdgeProgramManager(program, compile_config=compile_config()).to_backend(_partitioner())
        partitioned = clone(manager.exported_program())
        state = list(partitioned.graph_signature.buffers_to_mutate.values())
        config = exir.ExecutorchBackendConfig(
            passes=[InitializedMutableBufferPass([name.replace(".", "_").lower() for name in state])],
            sym_shape_eval_pass=_PlanForDeclaredSizes(partitioned, interface),
        )
        return Lowered(bytes(manager.to_executorch(config).buffer), partitioned)


def _partitioner() -> XnnpackPartitioner:
    configs = [_Unsqueeze if each is UnsqueezeCopyConfig else each for each in ALL_PARTITIONER_CONFIGS]
    return XnnpackPartitioner(configs)


class _Unsqueeze(UnsqueezeCopyConfig):
    """XNNPACK takes on one with several dynamic sizes, and then fails on it."""

    def check_constraints(self, node: torch.fx.Node, ep: ExportedProgram) -> bool:
        return nodes.dynamic_axes(node) <= 1 and bool(super().check_constraints(node, ep))


@contextmanager
def _unscolded() -> Iterator[None]:
    """The partitioner warns when it is called in two halves, lest operators were decomposed. None were."""
    logger = logging.getLogger(XnnpackPartitioner.__module__)
    disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = disabled


class _PlanForDeclaredSizes(ConstraintBasedSymShapeEvalPass):
    """Memory is planned for torch's ranges, which a guard met while tracing narrows without a word."""

    def __init__(self, program: ExportedProgram, interface: Interface) -> None:
        super().__init__()
        self._bounds = [
            (size, low, high)
            for node, axes in zip(nodes.user_inputs(program), interface.axis_bounds.values(), strict=True)
            for size, (low, high) in zip(getattr(nodes.example(node), "shape", ()), axes, strict=True)
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol and high is not None
        ]

    def call(self, module: GraphModule) -> Any:
        for size, low, high in self._bounds:
            set_range(size, min(max(low, 2), high), high)
        return super().call(module)


def explain(program: ExportedProgram, error: Exception) -> str:
    """ExecuTorch's errors name an operator at most."""
    text = str(error).partition("Original traceback")[0]
    named = set(re.findall(r"\w+(?:::|\.)(?=(\w+))", text))
    calls = nodes.calls(program.graph_module)
    culprit = next((node for node in calls if nodes.op(node).rpartition("::")[2] in named), None)
    where = f"It stopped at {nodes.locate(culprit)}\n" if culprit else ""
    return (
        f"ExecuTorch cannot lower the program: {brief(Exception(text))}.\n{where}"
        "Replace the operator with a pass of your own, or leave it out with `gsurg export --module` or --call."
    )
