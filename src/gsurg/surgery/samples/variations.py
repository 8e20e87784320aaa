"""Varies the values of one sample: its level, its indices, its masks and its flags."""

from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import Any

import ml_dtypes
import numpy as np

from gsurg.surgery.graph.ports import Arrays, InputUse
from gsurg.surgery.programs.program import Program
from gsurg.surgery.samples.boundaries import LONGEST, Changed
from gsurg.surgery.samples.integers import telling_integers
from gsurg.surgery.samples.values import Purpose, purpose_of

Variation = tuple[str, Arrays]
"""A description, and the inputs that differ from the sample's."""

_QUIET, _FAIRLY_LOUD, _LOUD = 1e-3, 8.0, 100.0
_LEVELS = (_QUIET, _LOUD, _FAIRLY_LOUD, 1e-5, 1e4)
"""Root mean squares, from under a norm's epsilon to the range of int16. The first two show the most."""
_HALF_LEVELS = (0.1, _FAIRLY_LOUD)
"""Beyond these, a model in half precision overflows or is subnormal, and no rewrite of it agrees with another."""
_OFFSET = 8.0
"""In standard deviations. Far more would leave a one-pass variance, as runtimes compute it, with no digits."""
_AROUND_THRESHOLD = 0.05
_USUAL_INTEGERS = {"rate": (8000, 16000, 24000, 48000), "integer": (0, 1, 37)}
_NUMERIC = ("rate", "integer", "index", "position", "length", "control")
_CLICK_PEAK = 8.0
_CLICK = 1000.0
"""How far a click stands above the rest. No norm evens that out, so it reaches clips that no level does."""
_SINGLY_VARIED = 4
"""With more signals than this, as with a cache for each layer, they are only varied together."""


def at_level(array: Any, level: float) -> Any:
    """Scale an array to a root mean square. A negative level also flips its sign."""
    wide = np.asarray(array, np.float64)
    with np.errstate(all="ignore"):
        return (
            np.asarray(wide * (level / (np.sqrt(np.mean(wide**2)) or 1.0)), array.dtype)
            if array.size
            else array
        )


def _with_click(array: Any) -> Any:
    """Make one element the only loud one."""
    clicked = at_level(array, _CLICK_PEAK / _CLICK).copy()
    clicked.reshape(-1)[clicked.size // 2 : clicked.size // 2 + 1] = _CLICK_PEAK
    return clicked


def _partly_silent(array: Any) -> Any:
    """Zero the second half of the longest axis, which is taken for time."""
    if not array.ndim:
        return array
    silenced, axis = array.copy(), int(np.argmax(array.shape))
    np.moveaxis(silenced, axis, 0)[array.shape[axis] // 2 :] = 0
    return silenced


class Variations:
    def __init__(self, program: Program, feeds: Arrays) -> None:
        self._program, self._feeds, self._uses = program, feeds, program.input_uses()
        ports = [port for port in program.signature().inputs if isinstance(feeds.get(port.name), np.ndarray)]
        self._purposes: dict[str, Purpose] = {
            port.name: purpose_of(port, self._use(port.name), feeds[port.name].shape, len(ports) == 1)
            for port in ports
        }
        self.signals = [name for name, purpose in self._purposes.items() if purpose == "signal"]
        self.has_tokens = any(each in ("index", "integer", "pcm", "text") for each in self._purposes.values())
        self._is_half = any(each.type in ("float16", "bfloat16") for each in program.values().values())

    def levels(self, thresholds: Sequence[float] = ()) -> list[float]:
        if self._is_half:
            return list(_HALF_LEVELS)
        return list(dict.fromkeys([*_LEVELS, *map(abs, thresholds)]))

    def at_level(self, level: float) -> Arrays:
        return {name: at_level(self._feeds[name], level) for name in self.signals}

    def with_click(self) -> Arrays:
        return {} if self._is_half else {name: _with_click(self._feeds[name]) for name in self.signals}

    def of_level(self, thresholds: Sequence[float]) -> Iterator[Variation]:
        """Make the signals quiet, loud and offset, and put them on each side of each threshold."""
        if not self.signals:
            return
        levels = self.levels()
        yield from ((f"at level {level:g}", self.at_level(level)) for level in levels[:2])
        for threshold in () if self._is_half else thresholds:
            spread = self.at_level(_AROUND_THRESHOLD * abs(threshold))
            yield f"around {threshold:g}", {name: _plus(each, threshold) for name, each in spread.items()}
        yield "with a click", self.with_click()
        yield "partly silent", {name: _partly_silent(self._feeds[name]) for name in self.signals}
        for offset in (_OFFSET, -_OFFSET):
            yield (
                f"offset by {offset:g}",
                {name: _plus(each, offset) for name, each in self.at_level(1).items()},
            )
        yield from ((f"at level {level:g}", self.at_level(level)) for level in self.levels(thresholds)[2:])
        for name in self.signals if 1 < len(self.signals) <= _SINGLY_VARIED else ():
            for level in (*levels[:2], 0):
                yield f"with {name} at level {level:g}", {name: at_level(self._feeds[name], level)}

    def of_controls(self, change: Changed) -> Iterator[Variation]:
        """Change each index, mask, length, flag and setting by itself."""
        for name, purpose in self._purposes.items():
            for description, values in chain(
                self._others(name, purpose), self._numbers(name, purpose, change)
            ):
                array = self._feeds[name]
                changed = np.broadcast_to(values, array.shape).astype(array.dtype)
                if not np.array_equal(changed, array):
                    yield f"with {name} {description}", {name: changed}
        for port in self._program.signature().inputs:
            default = self._use(port.name).default
            if port.optional and default is not None and default.dtype == bool:
                yield f"with {port.name} flipped", {port.name: np.asarray(~default)}

    def at_other_levels(self, controls: Sequence[Variation]) -> Iterator[Variation]:
        """Repeat these under quiet input, which runs a counter of silent frames, and loud, which leaks past a mask."""
        for (description, changed), level in product(controls, (self.levels()[0], _FAIRLY_LOUD)):
            yield f"{description}, at level {level:g}", changed | self.at_level(level)

    def _others(self, name: str, purpose: Purpose) -> Iterator[tuple[str, Any]]:
        array, limit = self._feeds[name], self._use(name).index_limit
        match purpose:
            case "flag":
                yield "flipped", ~array
            case "mask" if array.size > 1:
                yield from _padded(array, not array.flat[0])
            case "additive mask" if array.size > 1:
                yield from _padded(array, ml_dtypes.finfo(array.dtype).min / 2)
            case "index" if limit:
                ends = np.resize([limit - 1, 0, limit - 2, 1], array.shape) % limit
                yield "at the end of its table", ends
                yield "at the start of its table", limit - 1 - ends
            case "position" if array.size:
                yield "far from the start", array + ((limit or 1000) - 1 - array.max())
            case "length":
                yield "shortened", np.maximum(array * 2 // 3, 1)
                yield "at 1", 1
            case "control":
                yield from ((f"times {factor:g}", array * factor) for factor in (2, 0.5))
            case "pcm":
                limits = np.iinfo(array.dtype)
                yield "at full scale", np.where(array > array.mean(), limits.max, limits.min)
                yield "quiet", array // (limits.max // 16)

    def _numbers(self, name: str, purpose: Purpose, change: Changed) -> Iterator[tuple[str, Any]]:
        """Yield the whole numbers that the graphs treat specially, within the range that this input allows."""
        array, limit = self._feeds[name], self._use(name).index_limit or LONGEST
        if purpose not in _NUMERIC or (purpose == "control" and self._program.decisions.sizing):
            return
        ranges = {"index": (0, limit), "position": (0, limit), "length": (1, array.max(initial=0))}
        low, high = ranges.get(purpose, (-1, LONGEST))
        for number in dict.fromkeys([*telling_integers(change, name), *_USUAL_INTEGERS.get(purpose, ())]):
            if low <= number < high:
                yield f"at {number}", number

    def _use(self, name: str) -> InputUse:
        return self._uses.get(name, InputUse())


def _plus(array: Any, offset: float) -> Any:
    return np.asarray(array + offset, array.dtype)


def _padded(mask: Any, hidden: float) -> Iterator[tuple[str, Any]]:
    """Hide the last third of a mask's time axis, and then the first third."""
    axis = max(axis for axis, size in enumerate(mask.shape) if size > 1)
    length = mask.shape[axis]
    places = np.arange(length).reshape(-1, *[1] * (mask.ndim - 1 - axis))
    padding = max(length // 3, 1)
    yield "padded on the right", np.where(places < length - padding, mask, hidden)
    yield "padded on the left", np.where(places >= padding, mask, hidden)
