"""Makes a `.pte` file repeatable. Its random kernels take no seed, so a copy calls `full` in their place."""

from executorch.exir import schema

from gsurg.surgery.private_api.executorch import deserialize_pte_binary, serialize_pte_binary
from gsurg.surgery.runtimes.probing.seeds import CONSTANT_NOISE

_RANDOM = ("aten::rand", "aten::randn")


def as_constant(data: bytes) -> bytes:
    """Change nothing else: the partitions, the weights and the memory plan stay the file's own."""
    file = deserialize_pte_binary(data)
    for plan in file.program.execution_plan:
        random = [index for index, operator in enumerate(plan.operators) if operator.name in _RANDOM]
        plan.values.append(schema.EValue(schema.Double(CONSTANT_NOISE)))
        for call in (each.instr_args for chain in plan.chains for each in chain.instructions):
            if isinstance(call, schema.KernelCall) and call.op_index in random:
                call.args.insert(1, len(plan.values) - 1)
        for index in random:
            plan.operators[index] = schema.Operator("aten::full", "out")
    return bytes(serialize_pte_binary(file, extract_delegate_segments=True))
