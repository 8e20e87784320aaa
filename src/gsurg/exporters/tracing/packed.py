"""Stands in for packed sequences, whose size depends on data. They stay padded, and recurrent layers get a mask."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from gsurg.surgery.private_api.torch import check_size

_SHUT = 1e4
"""Added before a sigmoid, this opens or shuts a gate completely."""


class PackedSequences:
    """Its `data` is the padded batch with time first, as rows. `batch_sizes` is the key to its lengths."""

    def __init__(self, number: Callable[[Tensor], Any]) -> None:
        """`number` turns a tensor of one element into a size."""
        self._number = number
        self._packs: dict[Tensor, tuple[Any, Tensor, bool]] = {}

    def pack(self, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
        x = x.transpose(0, 1) if batch_first else x
        longest = self._number(lengths.max())
        check_size(longest >= 1, longest <= x.shape[0])
        batch_sizes = torch.full([longest], x.shape[1])
        is_full = statically_known_true(self._number(lengths.min()) == x.shape[0])
        self._packs[batch_sizes] = x.shape[:2], lengths, is_full
        return x.flatten(0, 1), batch_sizes

    def pad(
        self, data: Tensor, batch_sizes: Tensor, batch_first: bool, value: float, total: Any
    ) -> tuple[Tensor, Tensor]:
        shape, lengths, is_full = self._packs[batch_sizes]
        x = data.unflatten(0, shape)
        if not is_full:
            is_padding = torch.arange(shape[0])[:, None] >= lengths
            x = x.masked_fill(is_padding.reshape(*shape, *[1] * (x.ndim - 2)), value)
        if not statically_known_true(total == shape[0]):
            if not statically_known_true(total == batch_sizes.shape[0]):
                missing = torch.sym_max(total - shape[0], 0)
                x = functional.pad(x, [0, 0] * (x.ndim - 1) + [0, missing], value=value)
            x = x.narrow(0, 0, total)
        return x.transpose(0, 1) if batch_first else x, lengths

    def recur(self, layer: Callable[..., Any], data: Tensor, second: Any, *rest: Any) -> tuple[Tensor, ...]:
        """Run `torch.lstm` or one of its kin, on a packed sequence or on a plain one."""
        if not isinstance(second, Tensor) or second not in self._packs:
            return tuple(layer(data, second, *rest))
        shape, lengths, is_full = self._packs[second]
        x = data.unflatten(0, shape)
        output, *states = layer(x, *rest, False) if is_full else _masked(layer, x, lengths, *rest)
        return output.flatten(0, 1), *states


def _masked(
    layer: Callable[..., Any],
    x: Tensor,
    lengths: Tensor,
    initial: Any,
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    _dropout: float,
    _training: bool,
    is_bidirectional: bool,
) -> tuple[Tensor, ...]:
    """Run each layer and direction by itself, so that going backward starts at each row's own end."""
    steps, rows = torch.arange(x.shape[0])[:, None], torch.arange(x.shape[1])
    backward = torch.where(steps < lengths, lengths - 1 - steps, steps)
    is_padding = (steps >= lengths).to(x.dtype)[..., None]
    directions = 2 if is_bidirectional else 1
    count = len(weights) // (layers * directions)
    finals = []
    for depth in range(layers):
        outputs = []
        for direction in range(directions):
            index = depth * directions + direction
            own = list(weights[index * count : (index + 1) * count])
            given = x[backward, rows] if direction else x
            state = (
                [each[index : index + 1] for each in initial] if layer is torch.lstm else initial[index][None]
            )
            if layer is torch.lstm:
                # One more input shuts the input gate and opens the forget gate, so padding leaves the cell as it is.
                gates = own[0].new_tensor([-_SHUT, _SHUT, 0, 0]).repeat_interleave(len(own[0]) // 4)
                own[0], given = torch.cat([own[0], gates[:, None]], 1), torch.cat([given, is_padding], 2)
            y, _, *cell = layer(given, state, own, has_biases, 1, 0.0, False, False, False)
            finals.append([y[lengths - 1, rows][None], *cell])
            outputs.append(y[backward, rows] if direction else y)
        x = torch.cat(outputs, 2)
    return x, *(torch.cat(each) for each in zip(*finals, strict=True))
