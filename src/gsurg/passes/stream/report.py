"""Tells the user how a model streams, or what is in the way."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host import live
from gsurg.passes.stream import reach
from gsurg.passes.stream.plan import Plan
from gsurg.passes.stream.rules import FOLLOWS
from gsurg.surgery.graph.onnx.graphs import name_of
from gsurg.surgery.graph.onnx.rows import describe_node


def in_the_way(plan: Plan) -> dict[ir.Node, str]:
    """List the nodes that cannot stream, in the graph's order, without those that only follow from another."""
    return {node: plan.blocked[node] for node in plan.graph if plan.blocked.get(node, FOLLOWS) != FOLLOWS}


def refusal(plan: Plan) -> str:
    nodes = in_the_way(plan)
    if not nodes:
        return "no output depends on a time axis of the inputs. Name that axis with axis=."
    lines = []
    for reason in dict.fromkeys(nodes.values()):
        lines += [f"  {reason}:", *(f"    {describe_node(node)}" for node in nodes if nodes[node] == reason)]
    after = f"only {plan.share:.0%} of the model's work comes" if plan.share else "no layer comes"
    advice = "Cut out a part that streams with extract"
    advice += ", or give force=true to stream that little." if plan.share else ", or replace these layers."
    count = f"{len(nodes)} nodes need" if len(nodes) > 1 else "this node needs"
    return "\n".join(
        [f"nothing is gained by streaming: {count} the whole clip, and {after} after.", *lines, advice]
    )


def figures(plan: Plan, rate: int | None) -> dict[str, Any]:
    """Measure a plan, for the report and for `gsurg info`. `rate` is that of the input or output with most frames."""
    outputs = list(plan.outputs.values())
    finest = max(each.stride for each in (*outputs, *plan.walk.sources.values()))
    inputs = []
    for value, source in plan.walk.sources.items():
        if found := reach.measure(outputs, source):
            inputs.append(
                {"name": name_of(value), "axis": source.axis, "stride": int(source.stride)} | vars(found)
            )
    return {
        "inputs": inputs,
        "outputs": [
            {"name": name_of(value), "axis": each.axis, "stride": int(each.stride)}
            for value, each in plan.outputs.items()
        ],
        "samples_per_step": int(finest),
        "sample_rate": rate,
        "streamed_share": plan.share,
        "in_the_way": len(in_the_way(plan)),
    }


def notes(found: Mapping[str, Any], host: Mapping[str, Any]) -> Iterator[str]:
    plan = host["stream"]
    yield from summary(found)
    size = sum(math.prod(each["shape"]) * np.dtype(each["type"]).itemsize for each in plan["state"])
    yield f"the state is {len(plan['state'])} tensors of {size / 1e3:,.1f} kB in all"
    if part := live.waits_for_end(host):
        yield f"{part} needs all of the input, so generate streams, and start gives nothing before flush"


def summary(found: Mapping[str, Any]) -> list[str]:
    lines = []
    if found["in_the_way"]:
        lines.append(
            f"{found['streamed_share']:.0%} of the work streams, after a first graph that runs the rest once"
        )
    for port in found["inputs"][: 1 if found["in_the_way"] else None]:
        lines.append(f"{port['name']!r}, along axis {port['axis']}: {_reach(in_milliseconds(port, found))}")
    return lines + [
        f"{port['name']!r} gains {_frames(port['stride'])} with each stride, along axis {port['axis']}"
        for port in found["outputs"]
    ]


def in_milliseconds(port: Mapping[str, Any], found: Mapping[str, Any]) -> dict[str, Any]:
    """Add each figure of an input in milliseconds, or None for it if the sample rate is not known."""
    frame = found["sample_rate"] and 1e3 * found["samples_per_step"] / port["stride"] / found["sample_rate"]
    keys = ("receptive_field", "look_ahead", "stride")
    return dict(port) | {
        f"{key}_ms": None if None in (frame, port[key]) else port[key] * frame for key in keys
    }


def _frames(count: int) -> str:
    return f"{count:,} frame{'' if count == 1 else 's'}"


def _reach(port: Mapping[str, Any]) -> str:
    def amount(key: str) -> str:
        frames, ms = port[key], port[f"{key}_ms"]
        if frames is None:
            return "all earlier frames"
        return _frames(frames) + (f" ({ms:.4g} ms)" if ms else "")

    return f"receptive field {amount('receptive_field')}, look-ahead {amount('look_ahead')}, stride {amount('stride')}"
