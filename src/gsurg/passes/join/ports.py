"""Works out which output feeds which input, and which host steps the joined model keeps."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gsurg.host.steps import Step, Steps, describe, renames
from gsurg.surgery.errors import CheckError, InputError, suggest
from gsurg.surgery.graph.ports import Port, Signature

Links = dict[str, str]
"""For each input of the second model that is fed, the output of the first."""


def link(first: Signature, second: Signature, path: Path, pairs: Mapping[str, Any]) -> Links:
    outputs, inputs = ({port.name: port for port in side} for side in (first.outputs, second.inputs))
    for output, taker in pairs.items():
        if output not in outputs:
            raise InputError(f"join: this model has no output {output!r}. {suggest(output, outputs)}")
        if taker not in inputs:
            raise InputError(f"join: {path} has no input {taker!r}. {suggest(str(taker), inputs)}")
    links = {name: name for name in inputs if name in outputs and name not in pairs}
    links |= {taker: output for output, taker in pairs.items()}
    required = [port.name for port in second.inputs if not port.optional]
    if not links and len(outputs) == len(required) == 1:
        links = {required[0]: next(iter(outputs))}
    if not links:
        example = f"{next(iter(outputs))}={next(iter(inputs), 'INPUT')}"
        raise InputError(
            f"join: no output ({', '.join(outputs)}) has the name of an input of {path} ({', '.join(inputs)}). "
            f"Pair them, as in join:{path},{example}."
        )
    for taker, output in links.items():
        if not _fits(outputs[output], inputs[taker]):
            raise CheckError(
                f"{output!r} is {outputs[output]}, but {taker!r} of {path} takes {inputs[taker]}. "
                "Make them agree first, or pair others."
            )
    return links


def _fits(output: Port, taker: Port) -> bool:
    is_castable = any(kind in output.type and kind in taker.type for kind in ("float", "int"))
    if not (is_castable or output.type == taker.type):
        return False
    if output.shape is None or taker.shape is None:
        return True
    sizes = zip(output.shape, taker.shape, strict=False)
    clash = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
    return len(output.shape) == len(taker.shape) and not clash


def carried(first: Steps, second: Steps, links: Links, path: Path, new_names: Mapping[str, str]) -> Steps:
    """Keep both models' host steps, but for those between the two, which may only rename and convert."""
    (first_before, first_after), (second_before, second_after) = (
        describe(each).values() for each in (first, second)
    )
    first_after = _without(first_after, set(links.values()), "this model")
    original = {new: old for old, new in renames(second_before).items()}
    made = {step.get("output") for step in second_before}
    if between := made & links.keys():
        raise _in_between(next(s for s in second_before if s.get("output") in between), str(path))
    second_before = _without(second_before, {original.get(name, name) for name in links}, str(path))
    if new_names and (second_before or second_after):
        raise CheckError(
            f"both models have an input or output {min(new_names)!r}, and {path} has host steps that go by its names. "
            "Rename that one here first."
        )
    return Steps([*first_before, *second_before], [*first_after, *second_after])


def _without(steps: list[Step], names: set[str], owner: str) -> list[Step]:
    """Take these arrays out of the steps, following them through renames."""
    kept = []
    for step in steps:
        if table := {"rename": "names", "cast": "types"}.get(step["step"]):
            rest = {name: value for name, value in step[table].items() if name not in names}
            names = {step["names"].get(name, name) for name in names} if table == "names" else names
            if rest:
                kept.append(step | {table: rest})
        elif step["input"] in names:
            raise _in_between(step, owner)
        else:
            kept.append(step)
    return kept


def _in_between(step: Step, owner: str) -> CheckError:
    return CheckError(
        f"the host step {step['step']!r} of {owner} would have to run between the two graphs. "
        "Join the models first, and move that step to the host afterwards if it is still at an end."
    )
