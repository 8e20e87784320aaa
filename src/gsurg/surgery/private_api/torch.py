"""torch's private names. Those that `import torch` does not load already are imported on first use."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch._dispatch.python import enable_python_dispatcher  # the only way to torch's symbolic-size kernels
from torch._guards import (  # a program does not say which mode made its fake tensors
    ShapeGuard,
    detect_fake_mode,
)
from torch._ops import HigherOrderOperator, OpOverload  # `torch.ops` has the instances, but not the classes
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily  # no public alias
from torch.export import ExportedProgram, ExportGraphSignature
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree  # a program's call signature is made of this module's TreeSpec
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes  # no public alias

__all__ = [
    "FakeTensorMode",
    "HigherOrderOperator",
    "OpOverload",
    "TorchDispatchMode",
    "detect_fake_mode",
    "enable_python_dispatcher",
    "pytree",
    "unset_fake_temporarily",
]

read_scalar = torch.ops.aten._local_scalar_dense.default
"""The operator that `item` decomposes to, and that ExecuTorch runs."""
QUANTIZED_OPERATORS = "torch.ao.quantization.fx._decomposed"
"""Importing this module registers `torch.ops.quantized_decomposed`, which `import torch` does not."""


def schema_of(operator: Any) -> Any:
    """Return an operator's name and declared arguments, which have no public accessor. None for a plain function."""
    return getattr(operator, "_schema", None)


def copy_program(old: ExportedProgram, graph: GraphModule, specs: ExportGraphSignature) -> ExportedProgram:
    """Copy a program around another graph. The constructor would verify it and rebuild its guards."""
    duplicate = copy.copy(old)
    duplicate._graph_module, duplicate._graph_signature = graph, specs
    for field in ("_state_dict", "_constants", "_range_constraints", "_module_call_graph"):
        setattr(duplicate, field, copy.copy(getattr(old, field)))
    return duplicate


def set_graph_module(program: ExportedProgram, module: GraphModule) -> None:
    """Replace a program's graph module, whose public setter raises."""
    program._graph_module = module


def map_example_inputs(program: ExportedProgram, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Convert each example input. The public setter refuses them where loading has simplified the call signature."""
    program._example_inputs = pytree.tree_map_only(torch.Tensor, convert, program.example_inputs)


def drop_input_guards(program: ExportedProgram) -> None:
    """Forget the source code with which a program checks its inputs. It has no public accessor."""
    program._guards_code = []


def reserve_name(graph: Graph, name: str) -> None:
    """Keep later nodes from taking a name. Assigning to `node.name` does not tell the graph."""
    graph._graph_namespace._used_names.add(name)


def value_range(low: int, high: int) -> Any:
    """Make a range as a program's public `range_constraints` holds it."""
    from torch.utils._sympy.value_ranges import ValueRanges

    return ValueRanges(low, high)


def set_range(size: torch.SymInt, low: int, high: int) -> None:
    """Set the range of a symbolic size. The public `torch.sym_constrain_range` can only narrow it."""
    size.node.shape_env.var_to_range[size.node.expr] = value_range(low, high)


def new_size(shape_env: Any, name: str, example: int) -> Any:
    """Make a symbolic size with an example value. The public way makes one only for the axis of an input."""
    from torch._dynamo.source import ConstantSource
    from torch.fx.experimental.symbolic_shapes import DimDynamic

    symbol = shape_env.create_symbol(example, ConstantSource(name), DimDynamic.DYNAMIC)
    return shape_env.create_symintnode(symbol, hint=example)


def check_size(*conditions: Any) -> None:
    """Tell tracing what holds of a size that depends on data. The function is documented, with its underscore."""
    for condition in conditions:
        torch._check(condition)


def record_guard(condition: torch.SymBool) -> None:
    """List a condition among the guards as it holds on the example, without letting tracing conclude from it."""
    node = (condition if condition.node.hint else torch.sym_not(condition)).node
    node.shape_env.guards.append(ShapeGuard(node.expr, node.shape_env._get_sloc(), size_oblivious=False))


def traced_node(value: Any) -> Node | None:
    """Return the node that stands for a tensor or a size in the graph that is being traced, if there is one."""
    from torch.fx.experimental import proxy_tensor

    mode = proxy_tensor.get_proxy_mode()
    slot = mode and proxy_tensor.get_proxy_slot(value, mode.tracer, None)
    if slot is None:
        return None
    proxy = slot.proxy if isinstance(value, torch.Tensor) else slot.force()
    return getattr(proxy, "node", None)


def version(tensor: torch.Tensor) -> int:
    """Count the writes into a tensor. Autograd's counter has no public name."""
    return int(tensor._version)


def tracer_root() -> torch.nn.Module:
    """Return the module that holds the constants of the graph that is being traced."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    root: torch.nn.Module = get_proxy_mode().tracer.root
    return root


@contextmanager
def without_tracing() -> Iterator[None]:
    """Compute on real tensors in the middle of a trace."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


@contextmanager
def recurrence_as_loops() -> Iterator[None]:
    """Trace LSTM and GRU as loops of a dynamic length. torch offers this only to its own ONNX exporter."""
    from torch.export import _patches

    def forget_kernels() -> None:
        for operator in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
            operator._dispatch_cache.clear()

    forget_kernels()
    try:
        with (
            _patches.register_lstm_while_loop_decomposition(),
            _patches.register_gru_while_loop_decomposition(),
        ):
            yield
    finally:
        forget_kernels()


def without_suggested_ranges() -> AbstractContextManager[Any]:
    """Keep `torch.export` from solving its guards for advice on ranges. That can take minutes, and logs errors."""
    from torch.fx.experimental.symbolic_shapes import DimConstraints

    return mock.patch.object(DimConstraints, "add", lambda *_: False)


def without_legacy_onnx_log() -> AbstractContextManager[Any]:
    """Silence the legacy ONNX exporter, which prints the whole graph on a failure whatever `verbose` says."""
    return mock.patch.object(torch._C, "_jit_onnx_log")


# The public `torch.export.load` unpickles, so reading a `.pt2` file safely takes the parts that it is made of.


def serializer() -> ModuleType:
    """Return the module that converts between a program and its JSON."""
    from torch._export.serde import serialize

    module: ModuleType = serialize
    return module


def from_json(kind: str, document: dict[str, Any]) -> Any:
    """Build the dataclass called `kind` in the schema of `.pt2` files."""
    from torch._export.serde import schema

    return serializer()._dict_to_dataclass(getattr(schema, kind), document)


def size_operators() -> set[str]:
    """Return the dotted names of the functions that a `.pt2` file may call on symbolic sizes."""
    return {f"{each.__module__}.{each.__name__}" for each in serializer()._SYM_OPS}
