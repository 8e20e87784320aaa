"""The facts that `gsurg info` reports."""

from collections import Counter
from pathlib import Path
from typing import Any

from gsurg.host.steps import describe
from gsurg.surgery.graph.lineage import flatten
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.storage import meta
from gsurg.surgery.storage.scratch import Scratch


def describe_model(path: Path, *, trust_pt2: bool = False) -> dict[str, Any]:
    with Scratch() as scratch:
        program = load_program(path, scratch, trust_pt2=trust_pt2)
    signature, rows = program.signature(), list(flatten(program.rows()))
    steps, warnings = meta.inherited_steps(path)
    modules = Counter(".".join(row.scope.split(".")[:2]) for row in rows if row.scope)
    return {
        "model": str(path),
        **program.header(),
        "bytes": program.size(),
        "data_files": [file.name for file in program.files[1:]],
        "nodes": program.node_count(),
        "inputs": [port.to_json() | {"has_default": port.optional} for port in signature.inputs],
        "outputs": [port.to_json() for port in signature.outputs],
        "dims": program.ranges(),
        "module_tree": program.module_tree(),
        "operators": dict(
            Counter(row.op for row in rows if row.op not in ("Constant", "output")).most_common()
        ),
        "modules": dict(modules),
        "metadata": program.metadata(),
        "host_steps": [step["step"] for side in describe(steps).values() for step in side],
        "notes": [*(f"needs a repair, which apply makes: {line}" for line in program.repairs), *warnings],
    }
