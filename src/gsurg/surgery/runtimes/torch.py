"""Runs an exported program node by node, so that any value can be fetched, overridden or nudged."""

import operator
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.fx import Node

from gsurg.surgery.errors import RunError, brief
from gsurg.surgery.graph.aten import nodes, state
from gsurg.surgery.graph.aten.arrays import to_array, to_value
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.aten.nodes import compute
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.probing.seeds import nudge_steps
from gsurg.surgery.runtimes.probing.torch_noise import FixedNoise
from gsurg.surgery.runtimes.session import CONTINUES, MOST_HALF_ULPS, NUDGE, Probe


class AtenSession:
    """Each call starts from the stored buffers, or with `keeps_state` from those that the last call left."""

    def __init__(
        self,
        program: ExportedProgram,
        interface: Interface,
        probe: Probe,
        seeds: Mapping[str, int],
        *,
        keeps_state: bool = False,
    ) -> None:
        self._program, self._interface, self._probe, self._seeds = program, interface, probe, seeds
        self._names = interface.names(program)
        by_name = {name: node for node, name in self._names.items()}
        by_name |= zip(interface.outputs, nodes.user_outputs(program), strict=True)
        wanted = interface.outputs if probe.fetch is None else probe.fetch
        if missing := [name for name in wanted if name not in by_name]:
            raise RunError(f"the program has no value {missing[0]!r}")
        self._wanted = {name: by_name[name] for name in wanted}
        self._inputs = set(nodes.user_inputs(program))
        self._given = {
            node: name
            for name in probe.override
            if (node := by_name.get(name)) is not None and node not in self._inputs
        }
        self._fixed = nodes.weights(program) | {
            node: spec.arg.value
            for node, spec in nodes.placeholders(program)
            if isinstance(spec.arg, ConstantArgument)
        }

        in_place = any(map(nodes.mutates, nodes.calls(program.graph_module)))
        # Some operators, such as `batch_norm` in training, write into a buffer without declaring that.
        at_risk = (InputKind.BUFFER, InputKind.CONSTANT_TENSOR) if in_place else ()
        self._copied = {node for node, spec in nodes.placeholders(program) if spec.kind in at_risk}
        self._copied |= state.written_in_place(program) if in_place else set()
        self._updates = state.updates(program)
        self._keeps_state, self._carried = keeps_state, dict[Node, Any]()
        fetched = set(self._wanted.values())
        self._skipped = self._given.keys() - fetched
        needed = nodes.ancestors(fetched, self._skipped.__contains__)
        whole = in_place or probe.fetch is None
        self._order = [n for n in program.graph.nodes if n.op != "output" and (whole or n in needed)]
        self._last_reader = {each: node for node in self._order for each in node.all_input_nodes}
        self._outlasting = {*self._copied, *self._updates.values()}

    def __call__(self, feeds: Mapping[str, Any]) -> Arrays:
        if not (self._keeps_state or CONTINUES in feeds):
            self._carried = {}
        return self._call(feeds, self._carried)

    def _call(self, feeds: Mapping[str, Any], carried: dict[Node, Any]) -> Arrays:
        """`carried` holds the state that earlier calls left, by placeholder, and gets that of this call."""
        values = dict(carried)
        results: dict[Node, Any] = {}
        fetched = set(self._wanted.values())
        for index, node in enumerate(self._order):
            try:
                with torch.no_grad():
                    value = None if node in self._skipped else self._value(node, values, feeds)
                    if nudge := self._probe.nudge.get(self._names[node]):
                        value = _nudged(value, float(feeds[NUDGE]) * nudge[1], index)
                if node in fetched:
                    # A later operator may change it in place: an output is meant as it ends up, a probed value not.
                    results[node] = value if self._probe.fetch is None else to_array(value)
                if node in self._given:
                    value = to_value(feeds[self._given[node]], nodes.example(node))
            except (RunError, MemoryError):
                raise
            except Exception as error:
                raise RunError(f"the {nodes.describe_node(node)} fails: {brief(error)}") from error
            values[node] = value
            for each in node.all_input_nodes:
                if self._last_reader[each] is node and each not in self._outlasting:
                    values.pop(each, None)
        carried |= {node: values[node] for node in self._copied}
        carried |= {node: values[update] for node, update in self._updates.items() if update in values}
        if self._probe.fetch is None:
            results = {node: to_array(value) for node, value in results.items()}
        # An output is another name for its node, and reads that as any later node would.
        fed = {
            name: feeds[self._given[n]]
            for name, n in self._wanted.items()
            if self._given.get(n, name) != name
        }
        return {name: results[node] for name, node in self._wanted.items()} | fed

    def _value(self, node: Node, values: Mapping[Node, Any], feeds: Mapping[str, Any]) -> Any:
        if node in self._inputs:
            name = self._names[node]
            self._interface.check_sizes(name, np.shape(feeds[name]))
            return to_value(feeds[name], nodes.example(node))
        if node in values:
            return values[node]
        if node.op == "placeholder":
            return self._fixed[node].clone() if node in self._copied else self._fixed.get(node)
        if node.op == "get_attr":
            return operator.attrgetter(node.target)(self._program.graph_module)
        with FixedNoise(self._seeds[node.name]) if node.name in self._seeds else nullcontext():
            value = compute(node, values)
        # What `empty` holds is chance, and would pass for a difference between two programs.
        return value.zero_() if nodes.op(node).removeprefix("new_").startswith("empty") else value


def _nudged(value: Any, ulps: float, seed: int) -> Any:
    """Multiply a value by factors that differ from 1 by a random part of `ulps` ulps."""
    if not (isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())):
        return value
    if value.dtype.itemsize <= 2:
        ulps = max(min(ulps, MOST_HALF_ULPS), -MOST_HALF_ULPS)
    factors = 1 - ulps * nudge_steps(torch.finfo(value.dtype).eps, seed)
    return (value * torch.from_numpy(np.resize(factors, value.shape))).to(value.dtype)
