"""Divides a graph into a first graph that runs once and a part that streams, and settles the strides."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import onnx_ir as ir

from gsurg.passes.stream import reach, rules
from gsurg.passes.stream.examples import Examples
from gsurg.passes.stream.head_start import HeadStart
from gsurg.passes.stream.rules import sizes
from gsurg.passes.stream.rules.framewise import ELEMENTWISE
from gsurg.passes.stream.values import Blocked, Edge, Stream
from gsurg.passes.stream.walk import Rescale, Walk
from gsurg.passes.stream.work import multiplications
from gsurg.surgery.graph.onnx.graphs import ancestors, op, reads

_LEAST_SHARE = 0.1
"""If less of the work streams, the first output comes at most a tenth sooner."""
_LEAST_SHARE_WITHOUT_MEMORY = 0.5
"""Nearly every model ends in a few layers that take each frame by itself, which is not what a user wants streamed."""
_JOINS_FIRST_GRAPH = ELEMENTWISE | {"Shape", "Squeeze", "Transpose", "Unsqueeze"}
"""Where these follow the first graph, they cost next to nothing there, and leave fewer values to hand over."""


@dataclass
class Plan:
    graph: ir.Graph
    walk: Walk
    blocked: dict[ir.Node, str]
    """The nodes that cannot stream, each with the reason."""
    outputs: dict[ir.Value, Stream] = field(default_factory=dict)
    """The outputs that come in pieces, each at the delay at which it is given."""
    whole: list[ir.Value] = field(default_factory=list)
    """The outputs without a time axis, which come with the last piece."""
    tail: int = 0
    """The steps that must follow the input's last."""

    @property
    def streamed(self) -> list[ir.Node]:
        """The nodes that work on streams."""
        nodes = (node for node in self.graph if node not in self.walk.first)
        return [node for node in nodes if any(value in self.walk.streams for value in reads(node))]

    @property
    def has_memory(self) -> bool:
        """Whether some output frame depends on several input frames."""
        found = (reach.measure(list(self.outputs.values()), each) for each in self.walk.sources.values())
        return bool(self.walk.edges) or any(each and each.receptive_field != 1 for each in found)

    @property
    def is_worthwhile(self) -> bool:
        return self.share >= (_LEAST_SHARE if self.has_memory else _LEAST_SHARE_WITHOUT_MEMORY)

    @property
    def share(self) -> float:
        """The share of the multiplications that stream."""
        examples = self.walk.examples
        if not (self.walk.sources and (self.outputs or self.streamed)):
            return 0
        total = sum(multiplications(node, examples) for node in self.graph)
        return sum(multiplications(node, examples) for node in self.streamed) / total if total else 1


def make_plan(graph: ir.Graph, examples: Examples, known_strides: Mapping[str, Fraction]) -> Plan:
    """Walk the graph until every node streams or is in the first graph, and every stride is a whole number."""
    first: set[ir.Node] = set()
    blocked: dict[ir.Node, str] = {}
    strides = known_strides
    while True:
        plan = Plan(graph, walk := Walk(examples, first, strides, is_fixed=False), blocked)
        try:
            moved = _go_through(plan)
        except Rescale as found:
            strides = walk.strides | {name: walk.strides[name] * found.factor for name in found.variables}
            continue
        blocked |= walk.blocked
        if moved := moved or set(_better_run_once(plan)):
            needed = ancestors(value for node in moved for value in node.outputs)
            first = first | {node for node in needed if node.outputs[0] not in examples.constants}
            strides = known_strides
            continue
        scale = _to_smallest_integers([stream.stride for stream in (*walk.streams.values(), *walk.computed)])
        if scale == 1:
            return plan
        strides = {name: each * scale for name, each in walk.strides.items()}


def _to_smallest_integers(strides: Sequence[Fraction]) -> Fraction:
    """Find the factor that makes all strides whole numbers with no common divisor."""
    if not strides:
        return Fraction(1)
    return Fraction(
        math.lcm(*(each.denominator for each in strides)), math.gcd(*(each.numerator for each in strides))
    )


def with_fixed_piece(plan: Plan, steps: int) -> Plan:
    """Plan again with steps that are each a whole piece."""
    old = plan.walk
    strides = {name: each * steps for name, each in old.strides.items()}
    fixed = Plan(plan.graph, Walk(old.examples, old.first, strides, is_fixed=True), plan.blocked)
    if _go_through(fixed):
        raise Blocked(min(fixed.walk.blocked.values()))
    return fixed


def _go_through(plan: Plan) -> set[ir.Node]:
    """Apply the rules, and return the nodes that must move to the first graph."""
    walk, constants = plan.walk, plan.walk.examples.constants
    nodes = [node for node in plan.graph if node not in walk.first and node.outputs[0] not in constants]
    for value in dict.fromkeys(value for node in nodes for value in reads(node) if value not in constants):
        if value.is_graph_input() or value.producer() in walk.first:
            walk.add_input(value)

    moved, head_start = set(), HeadStart(nodes, walk)
    for node in nodes:
        walk.node = node
        try:
            rules.visit(node, walk)
            for value in (value for value in node.outputs if value.is_graph_output()):
                _add_output(plan, value)
        except Blocked as reason:
            walk.blocked[node] = str(reason)
            moved.add(reason.culprit or node)
            for value in node.outputs:  # so that one walk finds all that is in the way
                walk.add_input(value)
        head_start.after(node)
    return moved


def _add_output(plan: Plan, value: ir.Value) -> None:
    walk = plan.walk
    if value in walk.streams:
        stream = walk.stream(value)
        plan.outputs[value] = given = replace(
            stream, delay=max(walk.earliest(stream), walk.within_clip(stream)), skipped=walk.skipped
        )
        plan.tail = max(plan.tail, walk.steps_after_end(given))
        walk.dims(value)
        return
    if value in walk.sizes:
        elements, dtype = sizes.as_written(value, walk), walk.examples.dtype(value)
        walk.then(lambda writer: writer.held.update({value: writer.numbers(elements, dtype)}))
    edge = walk.edges.get(value, Edge())
    plan.whole.append(value)
    ends = (walk.steps_after_end(replace(end, skipped=walk.skipped)) for end in edge.ends)
    plan.tail = max(plan.tail, 1, walk.skipped + edge.warmup, *ends)


def _better_run_once(plan: Plan) -> Iterator[ir.Node]:
    """Find nodes that could stream, but that each piece would repeat, or that only widen the step graph's inputs."""
    walk, examples = plan.walk, plan.walk.examples
    streamed = plan.streamed
    frames = max(
        (examples.dims(value)[each.axis][0] / each.stride for value, each in walk.sources.items()), default=1
    )
    step = sum(multiplications(node, examples) for node in streamed) / frames
    ready = {value for value in plan.graph.inputs if not examples.time_axes(value)} | examples.constants
    ready.update(value for node in walk.first for value in node.outputs)
    for node in plan.graph:
        if node in walk.first or node.outputs[0] in examples.constants or not ready.issuperset(reads(node)):
            continue
        is_timed = any(examples.time_axes(value) for value in (*reads(node), *node.outputs))
        if not is_timed or op(node) in _JOINS_FIRST_GRAPH:
            ready.update(node.outputs)
            if walk.first or multiplications(node, examples) > step:
                yield node
