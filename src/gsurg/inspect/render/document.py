"""Builds the documents that `--json` prints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gsurg.inspect.blame.effect import Blame, Effect
from gsurg.inspect.diff.changes import Item
from gsurg.inspect.diff.drift import Drift
from gsurg.inspect.diff.sketch import Sketch
from gsurg.inspect.findings import A, B, Findings
from gsurg.inspect.snapshot import Snapshot, first_output
from gsurg.surgery.graph.lineage import Row
from gsurg.surgery.verify.metrics import worst

Document = dict[str, Any]
_TIGHTEST = 5  # how many of the values nearest to overflowing are listed


def stage(snapshot: Snapshot) -> Document:
    facts: Document = {
        "name": snapshot.name,
        "level": snapshot.level,
        "nodes": snapshot.nodes,
        "bytes": snapshot.bytes,
    }
    if record := snapshot.record:
        previous, original = worst(record.previous), worst(record.original)
        facts |= {
            "status": record.status,
            "seconds": record.seconds,
            "snr": {"previous": previous and previous.snr, "original": original and original.snr},
            "notes": record.notes,
            "declined": [asdict(each) for each in record.declined],
        }
    return facts


def comparison(findings: Findings) -> Document:
    assert findings.a is not None
    numerics, first = findings.numerics, findings.first_divergence
    return {
        "a": stage(findings.a),
        "b": stage(findings.b),
        "agree": numerics and numerics.agree,
        "floor_snr": numerics and numerics.floor_snr,
        "heard": numerics.heard.figures() if numerics else {},
        "samples": numerics.samples if numerics else [],
        "outputs": [each.to_json() for each in numerics.outputs] if numerics else [],
        "first_divergence": first and _value(findings, first),
        "introduced": [
            _value(findings, each) for each in findings.drifts.values() if each.kind == "introduces"
        ],
        "values": dict(Counter(each.kind for each in findings.drifts.values())),
        "matched_by": dict(Counter(findings.matching.how.values())),
        "operators": operators(findings.a.rows, findings.b.rows),
        "changes": [_change(item) for item in findings.items if item.kind != "same"],
        "notes": numerics.notes if numerics else [],
        "not_reached": [asdict(gap) for gap in numerics.gaps] if numerics else [],
    }


def blame(found: Blame | None) -> Document:
    """Give the keys that `--blame` adds."""

    def figures(effect: Effect) -> Document:
        return {"output_snr": effect.snr, "heard": effect.heard.figures()}

    return {
        "blame": [
            {
                **_node(row),
                "node": row.name or first_output(row),
                "value": first_output(row),
                **figures(effect),
            }
            for row, effect in (found.ranked_nodes() if found else ())
        ],
        "blame_by_module": [
            {"scope": path, **figures(effect)} for path, effect in (found.ranked_modules() if found else ())
        ],
        "blame_sample": found and found.sample,
    }


def ranges(findings: Findings) -> list[Document]:
    """Describe the few values that are nearest to overflowing in float16."""
    producers = findings.producers[B]
    return [_range(name, each) | _node(producers[name]) for name, each in findings.tightest()[:_TIGHTEST]]


def operators(a: Sequence[Row], b: Sequence[Row]) -> dict[str, list[int]]:
    """Count in A and in B the operators whose counts differ, largest difference first."""
    old, new = (Counter(row.op for row in rows) for rows in (a, b))
    differing = sorted((op for op in old | new if old[op] != new[op]), key=lambda op: -abs(old[op] - new[op]))
    return {op: [old[op], new[op]] for op in differing}


def _value(findings: Findings, drift: Drift) -> Document:
    """Describe a diverging value under A's names, with B's under `in_b`."""
    row_a, row_b = findings.producers[A].get(drift.a), findings.producers[B].get(drift.b)
    return {
        **drift.total.to_json(),
        **_node(row_a),
        "kind": "introduces" if drift.kind == "introduces" else "inherits",
        "own_snr": drift.own and drift.own.snr,
        "in_b": {"value": drift.b, **_node(row_b)},
    }


def _node(row: Row | None) -> Document:
    return {
        "node": row and row.name,
        "op": row and row.op,
        "scope": row and row.scope,
        "source": row and row.source,
    }


def _range(name: str, each: Sketch) -> Document:
    return {
        "value": name,
        "low": each.low,
        "high": each.high,
        "non_finite": each.non_finite,
        "headroom": each.headroom,
    }


def _change(item: Item) -> Document:
    old, new = (
        [{"value": first_output(r), "node": r.name, "op": r.op} for r in rows]
        for rows in (item.old, item.new)
    )
    return {"kind": item.kind, "scope": item.scope, "removed": old, "added": new, "causes": item.causes}
