"""Makes a `.pte` file repeatable. Its random kernels take no seed, so a copy computes a chirp in their place."""

import itertools
from typing import Any

from executorch.exir import schema

from gsurg.surgery.private_api.executorch import deserialize_pte_binary, serialize_pte_binary

_RANDOM = ("aten::rand", "aten::randn")


def with_chirps(data: bytes) -> bytes:
    """Change nothing else: the partitions, the weights and the memory plan stay the file's own."""
    file = deserialize_pte_binary(data)
    for plan in file.program.execution_plan:
        for chain in plan.chains:
            groups = [_chirp(plan, each.instr_args) or [each] for each in chain.instructions]
            starts = [0, *itertools.accumulate(map(len, groups))]
            chain.instructions = list(itertools.chain.from_iterable(groups))
            for call in (each.instr_args for each in chain.instructions):
                if isinstance(call, schema.JumpFalseCall):
                    call.destination_instruction = starts[call.destination_instruction]
    return bytes(serialize_pte_binary(file, extract_delegate_segments=True))


def _chirp(plan: Any, call: Any) -> list[Any]:
    """Write, for a random kernel's call, those that fill its output in place as `torch_noise.chirp` does."""
    if not isinstance(call, schema.KernelCall) or plan.operators[call.op_index].name not in _RANDOM:
        return []
    size, out = call.args[:2]

    def value(literal: Any) -> int:
        plan.values.append(schema.EValue(literal))
        return len(plan.values) - 1

    def kernel(name: str, *operands: int) -> Any:
        plan.operators.append(schema.Operator(f"aten::{name}", "out"))
        return schema.Instruction(schema.KernelCall(len(plan.operators) - 1, [*operands, out, out]))

    axes = range(len(plan.values[out].val.sizes))
    return [
        kernel("full", size, value(schema.Double(1.0))),
        *(kernel("cumsum", out, value(schema.Int(axis)), value(schema.Null())) for axis in axes),
        kernel("mul", out, out),
        kernel("sin", out),
        *([kernel("abs", out)] if plan.operators[call.op_index].name == "aten::rand" else []),
    ]
