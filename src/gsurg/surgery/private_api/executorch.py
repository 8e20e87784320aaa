"""ExecuTorch's private names. Those that `import executorch.exir` does not load already are imported on first use."""

from typing import Any

from executorch import exir

# The public runtime runs a `.pte` file, but does not show or rewrite its program.
from executorch.exir._serialize._program import deserialize_pte_binary, serialize_pte_binary
from executorch.exir.dialects._ops import ops  # the edge operators have no public alias
from executorch.exir.program._program import _gen_edge_manager_for_partitioners
from torch.export import ExportedProgram

__all__ = ["deserialize_pte_binary", "serialize_pte_binary"]

EDGE = ops.edge.aten


def compile_config() -> exir.EdgeCompileConfig:
    """Allow operators outside core ATen, and leave out the dim-order operators. Neither has a public option."""
    return exir.EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True)


def set_threads(count: int) -> None:
    """Resize the runtime's thread pool, for which there is no public call."""
    from executorch.extension.pybindings import portable_lib

    portable_lib._unsafe_reset_threadpool(count)


def to_edge_for(partitioner: Any, program: ExportedProgram) -> ExportedProgram:
    """Run only the first half of the public `to_edge_transform_and_lower`, so that passes can run before the second."""
    manager = _gen_edge_manager_for_partitioners(
        {"forward": [partitioner]}, {"forward": program}, compile_config(), None
    )
    return manager.exported_program()
