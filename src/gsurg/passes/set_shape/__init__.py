"""`set-shape`: pins dynamic dimensions, names them, or frees fixed ones. This file reads the request."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.dims import evaluate
from gsurg.surgery.graph.ports import Port, Signature
from gsurg.surgery.run.context import PassContext

Dim = int | str


@dataclass(frozen=True)
class Request:
    """The new size or name of each dimension, by its old name and by its port and axis."""

    by_name: dict[str, Dim]
    by_place: dict[tuple[str, int], Dim]
    freed: dict[str, dict[tuple[str, int], int]]
    """For each new dimension, the old size of each fixed axis that it replaces."""

    @classmethod
    def read(cls, context: PassContext, dims: dict[str, Any] | None, fit: bool) -> "Request":
        if not dims:
            raise InputError("set-shape needs a size, as in T=100, or a name, as in s37=frames.")
        request, signature = cls({}, {}, {}), context.program.signature()
        for key, wanted in dims.items():
            for port, axis, dim in _places(signature, key, wanted):
                request._add(port, axis, dim, is_input=port in signature.inputs)
        if request.freed and context.program.level != "onnx":
            raise InputError(
                "set-shape: a torch program is traced for its fixed sizes. Export it again with that axis dynamic."
            )
        if fit:
            request._record_fit(context)
        return request

    def shape(self, name: str | None, old: tuple[Dim | None, ...]) -> list[Dim | None]:
        return [self.by_place.get((name or "", axis), self._substitute(dim)) for axis, dim in enumerate(old)]

    def _add(self, port: Port, axis: int, dim: Dim, is_input: bool) -> None:
        old = (port.shape or ())[axis]
        if isinstance(old, int):
            if isinstance(dim, str) and is_input:
                self.freed.setdefault(dim, {})[port.name, axis] = old
                self.by_place[port.name, axis] = dim
            elif dim != old:
                raise InputError(
                    f"set-shape: axis {axis} of {port.name!r} is fixed at {old}, and the graph may rely on "
                    "that. Free the input's axis first, by giving it a name."
                )
            return
        if isinstance(dim, int) and not is_input:
            raise InputError(
                f"set-shape: the size of {port.name!r} follows from the inputs. Pin theirs instead."
            )
        if old and old != "?" and self.by_name.setdefault(old, dim) != dim:
            raise InputError(f"set-shape: {old} cannot be both {self.by_name[old]} and {dim}. Give it once.")
        self.by_place[port.name, axis] = dim

    def _record_fit(self, context: PassContext) -> None:
        pinned = [(name, axis, size) for (name, axis), size in self.by_place.items() if isinstance(size, int)]
        if not pinned:
            raise InputError("set-shape: fit=true needs a size to pad or cut to, as in frames=469.")
        for name, axis, size in pinned:
            context.bridge.before.append({"step": "fit", "input": name, "axis": axis, "length": size})
        # Padding changes the result, so it is compared with the old graph on the padded inputs.
        context.bridge.reference = context.program

    def _substitute(self, dim: Dim | None) -> Dim | None:
        """Apply the request to a dimension, also inside arithmetic such as `256*frames`."""
        if not isinstance(dim, str):
            return dim
        if dim in self.by_name:
            return self.by_name[dim]
        text = re.sub(r"[A-Za-z_]\w*", lambda name: str(self.by_name.get(name[0], name[0])), dim)
        if text == dim or not re.search(r"[-+*/%]", text):
            return dim
        size = evaluate(text)
        return text if size is None else size


def _places(signature: Signature, key: str, wanted: Any) -> Iterator[tuple[Port, int, Dim]]:
    """Yield the axes that `key` means: it is a dimension's name, `input[axis]`, or an input given a whole shape."""
    ports = {port.name: port for port in (*signature.outputs, *signature.inputs) if port.shape is not None}
    is_shape = isinstance(wanted, list | tuple) or str(wanted).startswith("[")
    if is_shape and key in ports:
        listed = re.findall(r"[^\[\],]+", wanted) if isinstance(wanted, str) else wanted
        if len(listed) != len(ports[key].shape or ()):
            raise InputError(f"set-shape: {key!r} is {ports[key]}, so give as many dimensions.")
        yield from ((ports[key], axis, _dim(key, dim)) for axis, dim in enumerate(listed))
        return

    axes = [(port, axis, dim) for port in ports.values() for axis, dim in enumerate(port.shape or ())]
    spelled = [(port, axis) for port, axis, dim in axes if key in (dim, f"{port.name}[{axis}]")]
    if is_shape or not spelled:
        dynamic = {dim or f"{p.name}[{axis}]": None for p, axis, dim in axes if not isinstance(dim, int)}
        kind, known = ("input", list(ports)) if is_shape else ("dynamic dimension", list(dynamic))
        raise InputError(f"set-shape: the model has no {kind} {key!r}. {suggest(key, known)}")
    in_inputs = [(port, axis) for port, axis in spelled if port in signature.inputs]
    yield from ((port, axis, _dim(key, wanted)) for port, axis in in_inputs or spelled)


def _dim(key: str, wanted: Any) -> Dim:
    text = str(wanted).strip()
    if re.fullmatch(r"[0-9]{1,12}", text):
        return int(text)
    if not text.isidentifier():
        raise InputError(f"set-shape: {key}={text} is neither a size nor a name.")
    return text
