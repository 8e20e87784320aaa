"""`to-pte`: delegates all that it can to XNNPACK, and reports the operators that are left."""

from collections import Counter

from torch.export import ExportedProgram

from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.aten import lower, nodes
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.rebuild import clone
from gsurg.surgery.graph.aten.rows import rows_of
from gsurg.surgery.programs.pte import Outline, PteProgram
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.runtimes import executorch

_DELEGATE = "executorch_call_delegate"
_HEAVY = frozenset({"convolution", "linear", "addmm", "mm", "bmm"})
_HEAVY_SHOWN = 5  # keeps the warning short; the report lists them all


def run(program: ExportedProgram, context: PassContext) -> PteProgram:
    before = context.program
    with lower.explaining_failures(program):
        lowered = lower.to_pte(clone(program))
    _report(lowered.partitioned, context)
    if context.verify:  # a user's own build of the runtime may have more kernels
        _require_kernels(lowered.data, program)
    outline = Outline(
        before.signature(),
        before.ranges(),
        rows_of(lowered.partitioned, Interface.of(program)),
        before.input_uses(),
        stateful=bool(program.graph_signature.buffers_to_mutate),
        random=any(map(nodes.is_random, nodes.calls(program.graph_module))),
    )
    return PteProgram(lowered.data, outline)


def _require_kernels(data: bytes, program: ExportedProgram) -> None:
    """Name an operator that the runtime lacks. Loading the file would give only an error code."""
    if missing := executorch.missing_kernels(data):
        users = (node for node in nodes.calls(program.graph_module) if nodes.op(node) in missing)
        place = next((f"It is needed for {nodes.locate(node)}\n" for node in users), "")
        raise CheckError(
            f"ExecuTorch has no kernel for {', '.join(missing)}.\n{place}"
            "Replace the operator with a pass of your own, or leave it out with `gsurg export --module` or --call."
        )


def _report(partitioned: ExportedProgram, context: PassContext) -> None:
    calls = [node for node in nodes.calls(partitioned.graph_module) if nodes.op(node) != "getitem"]
    partitions = sum(nodes.op(node) == _DELEGATE for node in calls)
    left = [node for node in calls if nodes.op(node) != _DELEGATE and nodes.holds_tensors(node)]
    counts = dict(Counter(map(nodes.op, left)).most_common())
    # A recurrent layer's step runs in a loop, which XNNPACK cannot enter whatever its weights are.
    heavy = [nodes.describe_node(n) for n in left if nodes.op(n) in _HEAVY and n.graph is partitioned.graph]
    context.figures |= {"target": "xnnpack", "partitions": partitions, "undelegated": counts}

    listed = ", ".join(f"{name} {count}" for name, count in counts.items()) or "nothing"
    context.note(f"{partitions} XNNPACK partition{'' if partitions == 1 else 's'}; undelegated: {listed}")
    if heavy:
        more = f" and {len(heavy) - _HEAVY_SHOWN} more" if len(heavy) > _HEAVY_SHOWN else ""
        context.figures["undelegated_heavy"] = heavy
        context.note(
            f"WARNING: XNNPACK does not take the {', the '.join(heavy[:_HEAVY_SHOWN])}{more}. "
            "Outside XNNPACK, a convolution or matrix product can be a hundred times slower. "
            "Its weight must be a constant, and its type float32 or float16"
        )
