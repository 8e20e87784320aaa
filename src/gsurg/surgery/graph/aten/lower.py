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

from gsurg.surgery.errors import CheckError, brief
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.interface import SMALLEST_TRACED, Interface
from gsurg.surgery.graph.aten.rebuild import clone, flatten_call
from gsurg.surgery.graph.aten.retrace import retraced, tracing
from gsurg.surgery.private_api.executorch import compile_config, to_edge_for
from gsurg.surgery.private_api.torch import set_range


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
            raise ValueError(
                f"it fixes {dim} at {size}, as it does for an LSTM or a GRU. Export with a fixed size"
            )
    return edge


def to_pte(program: ExportedProgram) -> Lowered:
    interface = Interface.of(program)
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
    configs = [_Unsqueeze if each is UnsqueezeCopyConfig else each for each in ALL_PARTITIONER_CONFIGS]
    return XnnpackPartitioner(configs)


class _Unsqueeze(UnsqueezeCopyConfig):
    """Keeps an unsqueeze with several dynamic sizes out of XNNPACK, which would accept it and then fail."""

    def check_constraints(self, node: torch.fx.Node, ep: ExportedProgram) -> bool:
        return nodes.dynamic_axes(node) <= 1 and bool(super().check_constraints(node, ep))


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
        return super().call(module)


@contextmanager
def explaining_failures(program: ExportedProgram) -> Iterator[None]:
    """Turn a failure to lower into a CheckError with the model's source line. ExecuTorch names only an operator."""
    try:
        yield
    except MemoryError:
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
