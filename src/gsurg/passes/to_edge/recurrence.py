"""Writes a recurrent layer as a `scan`, which ExecuTorch runs as a loop. Unrolling it would fix its length."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gsurg.surgery.graph.aten.values import largest

Cell = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]
"""Gives the next state from the input's share of the gates, the hidden state's share, and the state."""


def _lstm(x: Tensor, hidden: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    enter, forget, candidate, leave = (x + hidden).chunk(4, 1)
    cell = forget.sigmoid() * state[1] + enter.sigmoid() * candidate.tanh()
    return [leave.sigmoid() * cell.tanh(), cell]


def _gru(x: Tensor, hidden: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = x.chunk(3, 1), hidden.chunk(3, 1)
    new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return [new + (x_update + h_update).sigmoid() * (state[0] - new)]


CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda x, hidden, _: [(x + hidden).tanh()],
    "rnn_relu": lambda x, hidden, _: [(x + hidden).relu()],
}


def as_scan(name: str, given: dict[str, Any]) -> list[Tensor]:
    x = given["input"].transpose(0, 1) if given["batch_first"] else given["input"]
    initial = given["hx"] if name == "lstm" else [given["hx"]]
    directions = 2 if given["bidirectional"] else 1
    count = len(given["params"]) // (given["num_layers"] * directions)
    finals = []
    for depth in range(given["num_layers"]):
        outputs = []
        for direction in range(directions):
            index = depth * directions + direction
            weights = list(given["params"][index * count : (index + 1) * count])
            if not given["has_biases"]:
                weights[2:2] = [weights[0].new_zeros(len(weights[0]))] * 2
            state = [each[index] for each in initial]
            *state, y = _layer(CELLS[name], x.flip(0) if direction else x, state, *weights)
            outputs.append(y.flip(0) if direction else y)
            finals.append(state)
        x = torch.cat(outputs, 2) if given["bidirectional"] else outputs[0]
    return [x.transpose(0, 1) if given["batch_first"] else x, *map(torch.stack, zip(*finals, strict=True))]


def _layer(
    cell: Cell,
    x: Tensor,
    state: list[Tensor],
    input_weight: Tensor,
    hidden_weight: Tensor,
    input_bias: Tensor,
    hidden_bias: Tensor,
    *projection: Tensor,
) -> list[Tensor]:
    """Return the final state and the outputs. The input's product is taken before the loop, where XNNPACK runs it."""
    widths, rows = [each.shape[1] for each in state], x.shape[1]
    # A row to spare, since tracing would fix a batch that is at its largest.
    most = rows if isinstance(rows, int) else (largest(rows) or rows) + 1

    def filled(values: Tensor) -> Tensor:
        """Pad a dynamic batch to a fixed size. ExecuTorch resizes neither a scan's state nor its output."""
        return values if isinstance(rows, int) else functional.pad(values, (0, 0, 0, most - values.shape[0]))

    # The state goes round as one tensor, since a scan refuses two operands that are the same, as zeros would be.
    def step(old: Tensor, gates: Tensor, weight: Tensor, bias: Tensor, *projected: Tensor) -> list[Tensor]:
        parts = (old if isinstance(rows, int) else old.narrow(0, 0, gates.shape[0])).split(widths, 1)
        hidden, *rest = cell(gates, torch.addmm(bias, parts[0], weight), parts)
        hidden = torch.mm(hidden, projected[0]) if projected else hidden
        return [filled(torch.cat([hidden, *rest], 1)), filled(hidden)]

    constants = (
        hidden_weight.t().contiguous(),
        # As a row, since ExecuTorch fails if it is merged with an equal bias outside the loop.
        hidden_bias[None],
        *(each.t().contiguous() for each in projection),
    )
    gates = functional.linear(x.contiguous(), input_weight, input_bias)
    final, y = torch.ops.higher_order.scan(step, [filled(torch.cat(state, 1))], [gates], constants)
    # ExecuTorch only ever grows a scan's output, so a short input after a long one would get the old steps too.
    return [*final.narrow(0, 0, rows).split(widths, 1), y.narrow(0, 0, x.shape[0]).narrow(1, 0, rows)]
