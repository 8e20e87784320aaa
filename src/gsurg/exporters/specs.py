"""Describes a model's inputs, from specs such as `latent=f32[1,T=8..1000,64]` or from the user's samples."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.graph.dims import Dims, Range, parse_bounds
from gsurg.surgery.graph.ports import Bounds, Port
from gsurg.surgery.samples.sample import Sample

TYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "bf16": "bfloat16",
    "u8": "uint8",
    "bool": "bool",
    "c64": "complex64",
    "c128": "complex128",
}
_SPEC = re.compile(r"\s*([^\s=\[\]]+)\s*=\s*(\w+)\s*\[(.*)\]\s*")
_FORMULA = re.compile(r"[\w\s+*/()-]+")
_EXAMPLE = "such as 'latent=f32[1,T=8..1000,64]'"


@dataclass
class InputSpecs:
    ports: dict[str, Port] = field(default_factory=dict)
    """The inputs as the module takes them, so a type may be complex."""
    ranges: dict[str, Bounds] = field(default_factory=dict)
    """The ranges that the user gave."""
    sizes: dict[str, int] = field(default_factory=dict)
    """Sizes to trace at."""

    def add(self, spec: str) -> None:
        match = _SPEC.fullmatch(spec)
        if match is None:
            raise InputError(f"--input {spec}: expected NAME=TYPE[SIZES], {_EXAMPLE}.")
        name, kind, sizes = match.groups()
        if kind not in TYPES and kind not in TYPES.values():
            raise InputError(f"--input {spec}: there is no type {kind!r}. {suggest(kind, TYPES, limit=12)}")
        dims = [text.strip() for text in sizes.split(",")] if sizes.strip() else []
        self.ports[name] = Port(name, TYPES.get(kind, kind), tuple(self._dim(text, spec) for text in dims))

    def _dim(self, text: str, spec: str) -> int | str:
        if re.fullmatch(r"\d{1,12}", text):
            return int(text)
        name, has_size, sizes = (part.strip() for part in text.partition("="))
        bounds = parse_bounds(sizes)
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or (has_size and bounds is None):
            if (
                _FORMULA.fullmatch(text)
                and text not in Dims([Port("", "", (text,))]).places
                and text[0] != "-"
                and not text.isdecimal()
            ):
                return text
            raise InputError(f"--input {spec}: {text!r} is no size. Write 64, T, T=8..1000 or P+S.")
        if bounds and ".." in sizes:
            if bounds[1] is not None and bounds[1] < max(bounds[0] + 1, 2):
                raise InputError(
                    f"--input {spec}: the range of {name} is empty or one size. Write LOW..HIGH."
                )
            if self.ranges.setdefault(name, bounds) != bounds:
                raise InputError(f"--input {spec}: {name} already has another range. Give it once.")
        elif bounds:
            self.sizes[name] = bounds[0]
        return name

    def narrow(self, wanted: Mapping[str, Range]) -> None:
        """Apply `--dim`: one size is the size to trace at, and a range replaces the spec's."""
        self.dims().check_names(wanted)
        for name, (low, high) in wanted.items():
            if low == high:
                self.sizes[name] = low
            else:
                self.ranges[name] = low, high

    def dims(self) -> Dims:
        return Dims(list(self.ports.values()))

    def real_ports(self) -> list[Port]:
        """Return the inputs as samples hold them, in which complex numbers have a last axis of 2."""
        real = {"complex64": "float32", "complex128": "float64"}
        return [
            Port(port.name, real[port.type], (*(port.shape or ()), 2)) if port.type in real else port
            for port in self.ports.values()
        ]

    def read_off(self, samples: Sequence[Sample]) -> None:
        """Add the inputs that have no spec. An axis is dynamic if its size differs between the samples."""
        named: dict[str, tuple[int, ...]] = {}  # each dynamic size on every sample
        for name in dict.fromkeys([*self.ports, *samples[0].feeds]):
            arrays: list[Any] = [sample.feeds.get(name) for sample in samples]
            if any(not isinstance(array, np.ndarray) or array.ndim != arrays[0].ndim for array in arrays):
                if name in self.ports:  # the samples are held to the specs later
                    continue
                raise InputError(f"the samples disagree on the input {name!r}. Describe it with --input.")
            axes = list(zip(*(array.shape for array in arrays), strict=True))
            if name in self.ports:
                declared = zip(self.ports[name].shape or (), axes, strict=False)
                named |= {dim: sizes for dim, sizes in declared if isinstance(dim, str)}
                continue
            shape = [
                self._dim_for(sizes, "B" if axis == 0 and len(axes) > 1 else "T", named)
                for axis, sizes in enumerate(axes)
            ]
            self.ports[name] = Port(name, arrays[0].dtype.name, tuple(shape))

    def _dim_for(self, sizes: tuple[int, ...], letter: str, named: dict[str, tuple[int, ...]]) -> int | str:
        """Return an axis's fixed size, or a name. Two axes share a name only if they agree on every sample."""
        if len(set(sizes)) == 1:
            return sizes[0]
        taken = {*named, *self.dims().places}
        fresh = (
            name for n in itertools.count(1) if (name := f"{letter}{n}" if n > 1 else letter) not in taken
        )
        dim = next((name for name, known in named.items() if known == sizes), None) or next(fresh)
        named[dim] = sizes
        return dim
