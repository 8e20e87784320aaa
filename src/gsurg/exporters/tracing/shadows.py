"""Replaces, while a model is traced, the Python functions that must return a plain number and so freeze a size."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any
from unittest import mock

import torch

from gsurg.surgery.private_api.torch import pytree

Namespace = dict[str, Any]
_SYMBOLIC = (torch.SymInt, torch.SymFloat)
_NOT_MODEL_CODE = sys.stdlib_module_names | {"torch", "numpy", "sympy", "gsurg"}


class Shadow(type):
    """The class of a stand-in for a type. A call goes to `convert`, and `isinstance` answers for `kinds`."""

    real: Any
    kinds: tuple[Any, ...]
    convert: Callable[..., Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        converted = cls.convert(*args) if args and not kwargs else None
        return cls.real(*args, **kwargs) if converted is None else converted

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.kinds)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.real)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real, name)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.real

    def __hash__(cls) -> int:
        return hash(cls.real)


def has_sizes(values: Any) -> bool:
    return any(isinstance(leaf, _SYMBOLIC) for leaf in pytree.tree_leaves(values))


def _shadow(real: Any, convert: Callable[..., Any], *symbolic: type) -> Shadow:
    members = {"real": real, "kinds": (real, *symbolic), "convert": staticmethod(convert)}
    return Shadow(real.__name__, (), members)


def _scalar(cast: Callable[[Any], Any]) -> Callable[..., Any]:
    def convert(value: Any, *_: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return cast(value.item())
        return cast(value) if isinstance(value, _SYMBOLIC) else None

    return convert


def _tensor(dtype: torch.dtype) -> Callable[..., Any]:
    def convert(values: Any, *_: Any) -> Any:
        is_symbolic = isinstance(values, list | tuple) and has_sizes(values)
        return torch.tensor(values, dtype=dtype) if is_symbolic else None

    return convert


def _steps(*limits: Any) -> Any:
    """Stand in for `range`. Only the number of steps is fixed, so `range(0, T, T)` holds at every length."""
    if not any(isinstance(each, torch.SymInt) for each in limits):
        return None
    start, stop, step = (0, *limits, 1) if len(limits) == 1 else (*limits, 1)[:3]
    return [start + index * step for index in range(-((start - stop) // step))]


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else len(value)


_BUILTINS = {
    "int": _shadow(int, _scalar(torch.sym_int), torch.SymInt),
    "float": _shadow(float, _scalar(torch.sym_float), torch.SymFloat),
    "range": _shadow(range, _steps),
    "len": _length,
}
_CONSTRUCTORS = {
    kind.__name__: _shadow(kind, _tensor(kind.dtype))
    for kind in (torch.LongTensor, torch.IntTensor, torch.FloatTensor)
}


def namespaces_of(run: Callable[[], object]) -> list[Namespace]:
    """Call `run`, and return the globals of each function of the model's that names a built-in which is shadowed."""
    found: dict[int, Namespace] = {}

    def record(frame: FrameType, event: str, _: object) -> None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if event == "call" and package not in _NOT_MODEL_CODE and _BUILTINS.keys() & frame.f_code.co_names:
            found[id(frame.f_globals)] = frame.f_globals

    earlier = sys.getprofile()
    sys.setprofile(record)
    try:
        run()
    finally:
        sys.setprofile(earlier)
    return list(found.values())


@contextmanager
def shadowed(namespaces: Sequence[Namespace]) -> Iterator[None]:
    """Shadow the built-ins in these namespaces alone, since torch itself needs the real ones."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch, **dict[str, Any](_CONSTRUCTORS)))
        for namespace in namespaces:
            for name in _BUILTINS.keys() - namespace.keys():
                namespace[name] = _BUILTINS[name]
                stack.callback(namespace.pop, name)
        yield
