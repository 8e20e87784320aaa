"""Sees each torch call of a model that is being traced, and answers those that need a value or would freeze a size."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gsurg.exporters.tracing import gates, shadows
from gsurg.exporters.tracing.contents import ROUNDINGS, Contents
from gsurg.exporters.tracing.findings import DECISIONS, Findings, model_line, outcome
from gsurg.exporters.tracing.guards import GuardLog
from gsurg.exporters.tracing.istft import istft
from gsurg.exporters.tracing.packed import PackedSequences
from gsurg.exporters.tracing.ratio import NoFormula
from gsurg.exporters.tracing.replay import Replay
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.private_api.torch import pytree, record_guard, traced_node, version, without_tracing

_TAKE_SIZES = frozenset(
    {"__getitem__", "__setitem__", "narrow", "select", "split", "chunk", "unfold", "roll", "topk", "pad"}
    | {"view", "reshape", "expand", "repeat", "tile", "unflatten", "interpolate", "istft", "fold"}
    | {"arange", "linspace", "eye", "empty", "zeros", "ones", "full", "rand", "randn"}
    | {"new_empty", "new_zeros", "new_ones", "new_full"}
)
"""These read an integer tensor of one element as a size."""
_TO_PYTHON = DECISIONS | {"__int__", "__index__", "__float__"}
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@dataclass
class Tracer:
    """One attempt to trace a model. The model's `forward` runs inside `active`."""

    model: nn.Module
    example: Sequence[Tensor]
    interface: Interface
    namespaces: Sequence[shadows.Namespace]
    gated: Collection[str]
    """The lines of the branches to put a gate on."""
    findings: Findings = field(default_factory=Findings)

    def __post_init__(self) -> None:
        self._weights = _weights(self.model)

    @contextmanager
    def active(self, inputs: Sequence[Tensor]) -> Iterator[None]:
        fakes = _weights(self.model)
        pairs = [*zip(inputs, self.example, strict=True), *((fakes[n], x) for n, x in self._weights.items())]
        mode = _Mode(self, inputs, Replay(pairs))
        buffers = {name: (traced_node(x), version(x)) for name, x in self.model.named_buffers()}
        with ExitStack() as stack:
            for patch in (shadows.shadowed([*self.namespaces, vars(nn.modules.rnn)]), *mode.patches(), mode):
                stack.enter_context(patch)
            yield
        after = _weights(self.model)
        for name, (node, was) in buffers.items():
            if node in mode.contents.read and (
                after.get(name) is not fakes[name] or version(fakes[name]) != was
            ):
                raise RuntimeError(
                    f"it reads the buffer {name!r} as a Python number, and changes it on each call"
                )


def _weights(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters(remove_duplicate=False)) | dict(
        model.named_buffers(remove_duplicate=False)
    )


class _Mode(TorchFunctionMode):
    def __init__(self, tracer: Tracer, inputs: Sequence[Tensor], replay: Replay) -> None:
        self._replay, self._findings, self._gated = replay, tracer.findings, tracer.gated
        self._log = GuardLog(inputs, tracer.interface, tracer.findings)
        placeholders = [node for node in map(traced_node, inputs) if node]
        self._graph = placeholders[0].graph
        self.contents = Contents(replay, placeholders, self._log.check_float32)
        self._in_operator = False
        self._last_branch: tuple[str, gates.Gate] | None = None
        """The branch on a size, if no operator has run since."""
        packed = PackedSequences(self._item)
        self._answers: dict[str, Callable[..., Any]] = {
            "item": self._item,
            "tolist": self._tolist,
            "numpy": lambda x, force=False: np.array(self._tolist(x)),
            "__int__": lambda x: int(self._item(x)),
            "__index__": lambda x: int(self._item(x)),
            "__float__": lambda x: float(self._item(x)),
            "istft": istft,
            "_pack_padded_sequence": packed.pack,
            "_pad_packed_sequence": packed.pad,
            **{name: partial(packed.recur, getattr(torch, name)) for name in _RECURRENT},
        }

    def patches(self) -> Iterator[Any]:
        """Hook into the methods of symbolic numbers, which a mode does not see."""

        def patch(kind: type, name: str, method: Callable[..., Any]) -> Any:
            original = getattr(kind, name, None)
            return mock.patch.object(kind, name, lambda *args: method(original, *args), create=True)

        for how in ROUNDINGS:
            yield patch(torch.SymFloat, f"__{how}__", partial(self._round, how))
            yield patch(torch.SymInt, f"__{how}__", lambda _, size: size)
        yield patch(torch.SymBool, "__bool__", self._branch)
        for kind, name in (
            (torch.SymInt, "__int__"),
            (torch.SymInt, "__index__"),
            (torch.SymFloat, "__float__"),
        ):
            yield patch(kind, name, self._logged)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name == "__get__":  # a property, such as `shape`
            return function(*args, **(kwargs or {}))
        # `randn(shape, generator=None)` picks an overload that takes no symbolic size.
        kwargs = {
            key: value for key, value in (kwargs or {}).items() if key != "generator" or value is not None
        }
        args, kwargs = pytree.tree_map_only(shadows.Shadow, lambda each: each.real, (args, kwargs))
        self._in_operator = name not in _TO_PYTHON
        try:
            if name in _TAKE_SIZES:
                args, kwargs = self._with_sizes(name, args, kwargs)
            if name == "__getitem__":
                args = args[0], self._clamped(*args)
            result = self._call(name, function, args, kwargs)
            self._log.learn_sizes(self._graph, self._replay)
        finally:
            self._log.update(is_branch=not self._in_operator)
            self._in_operator = False
        return result

    def _call(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        if name in DECISIONS:
            return self._decide(function, args, kwargs)
        if name in ("as_tensor", "asarray") and shadows.has_sizes(args):
            return torch.tensor(args[0], dtype=args[1] if len(args) > 1 else kwargs.get("dtype"))
        if name == "new_tensor" and shadows.has_sizes(args):
            return torch.tensor(args[1], dtype=kwargs.get("dtype") or args[0].dtype)
        function = self._answers.get(name, function)
        # Making the zeros that a `cat` will append is still part of the branch.
        if self._last_branch is None or "zeros" in name:
            return function(*args, **kwargs)
        line, gate = self._last_branch
        result = gate.call(name, function, args, kwargs) if line in self._gated else function(*args, **kwargs)
        if isinstance(result, Tensor):
            self._last_branch = None
            if gates.can_gate(name, args, result):
                self._findings.gateable.add(line)
        return result

    def _with_sizes(self, name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Replace each tensor that stands for a size with that size."""

        def as_size(value: Any) -> Any:
            if isinstance(value, slice):
                return slice(*map(as_size, (value.start, value.stop, value.step)))
            if type(value) in (list, tuple):
                return type(value)(map(as_size, value))
            is_size = (
                isinstance(value, Tensor) and value.ndim == 0 and value.dtype in (torch.int32, torch.int64)
            )
            return self._item(value) if is_size else value

        # Neither a method's own tensor nor the value that is assigned is a size.
        first = 1 if hasattr(Tensor, name) else 0
        last = 2 if name == "__setitem__" else len(args)
        args = (*args[:first], *map(as_size, args[first:last]), *args[last:])
        return args, {key: as_size(value) for key, value in kwargs.items()}

    def _clamped(self, x: Tensor, index: Any) -> Any:
        """Clamp a slice such as `[:100]` symbolically. torch would give it the length that it has on the example."""
        items = list(index) if isinstance(index, tuple) else [index]
        if not all(each is None or each is Ellipsis or isinstance(each, slice | int) for each in items):
            return index
        taking = [place for place, each in enumerate(items) if each is not None]
        gap = taking.index(items.index(Ellipsis)) if Ellipsis in items else len(taking)
        for count, place in enumerate(taking):
            if isinstance(item := items[place], slice):
                size = x.shape[count if count < gap else count - len(taking)]
                start, stop = item.start, item.stop
                if isinstance(start, int) and self._log.passes_through(size, -start):
                    start = torch.sym_max(size + start, 0)
                if isinstance(stop, int) and self._log.passes_through(size, stop):
                    stop = torch.sym_min(size, stop)
                items[place] = slice(start, stop, item.step)
        return tuple(items)

    def _tolist(self, tensor: Tensor) -> Any:
        if (node := traced_node(tensor)) is None:  # a tensor that the model holds, and is no buffer
            with without_tracing():
                return tensor.tolist()
        try:
            return self.contents.of(node)
        except NoFormula:
            values = tensor.tolist() if tensor.ndim else tensor.item()
        self._log.learn_sizes(self._graph, self._replay)
        return values

    def _item(self, tensor: Tensor) -> Any:
        [value] = pytree.tree_leaves(self._tolist(tensor))
        return value

    def _decide(self, function: Any, args: Any, kwargs: Any) -> bool:
        """Answer a condition on tensors. If it depends on data, assume that it always goes as on the example."""
        traced = {x: node for x in args if isinstance(x, Tensor) and (node := traced_node(x))}
        if len(args) == len(traced) == 1:
            with suppress(NoFormula):
                [value] = pytree.tree_leaves(self.contents.of(traced[args[0]]))
                return bool(value)
        real = [self._replay.value(traced[x]) if isinstance(x, Tensor) and x in traced else x for x in args]
        with without_tracing():
            result = bool(function(*real, **kwargs))
        if not all(map(self.contents.is_constant, traced.values())):
            self._findings.assume(outcome(result))
        return result

    def _round(self, how: str, original: Any, value: torch.SymFloat, *digits: Any) -> Any:
        if not digits and (node := traced_node(value)):
            with suppress(NoFormula):
                return self.contents.rounded(node, how)
        return original(value, *digits)

    def _branch(self, original: Any, condition: torch.SymBool) -> bool:
        node = None if self._in_operator or not condition.node.has_hint() else traced_node(condition)
        if node is None or not gates.is_comparison(node):
            return bool(self._logged(original, condition))
        line, is_true = model_line()[0], bool(condition.node.hint)
        self._last_branch = line, gates.Gate(node, is_true)
        # With a gate the graph holds on both sides, so torch must not rely on the condition.
        self._logged(record_guard if line in self._gated else original, condition)
        return is_true

    def _logged(self, method: Any, value: Any) -> Any:
        try:
            return method(value)
        finally:
            if not self._in_operator:
                self._log.update(is_branch=True)
