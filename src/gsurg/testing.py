"""Tests a pass of yours with the checks that each of gsurg's own passes goes through."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gsurg import catalog
from gsurg._api import Result, apply
from gsurg.surgery.errors import CheckError, Error
from gsurg.surgery.graph.ports import Signature
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.storage.scratch import Scratch

__all__ = ["check_pass"]


def check_pass(
    pass_: Any,
    model: Any,
    *,
    inputs: Any = None,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    changes: bool | None = True,
    keeps_dynamic_axes: bool = True,
) -> Result:
    """Run one pass on an ONNX model, and raise AssertionError unless all of this holds.

    The result is valid and keeps the pass's promise, also as a written file. A second run changes nothing.
    The given model is untouched. Each dynamic axis of an input or output is still dynamic.

    Args:
        pass_: As an item of `gsurg.apply`'s `passes`.
        model: As for `gsurg.apply`, like `inputs` and `dims`.
        changes: Whether the pass must change the model, or must leave it, as for a near miss. None allows both.
        keeps_dynamic_axes: False for a pass whose job it is to pin them.
    """
    promise = catalog.resolve(pass_).declaration.promise
    with tempfile.TemporaryDirectory() as folder, Scratch() as scratch:
        before = load_program(model, scratch)
        signature, was_valid, content = before.signature(), before.defect() is None, _content(model)
        try:
            result = apply(model, [pass_], Path(folder, "out.onnx"), inputs, dims=dims)
        except CheckError as error:
            raise AssertionError(str(error).partition("\nNo model was written")[0]) from error
        _require(_content(model) == content, "the pass changed the model that it was given")
        changed = _changed(result)
        _require(
            changes in (None, changed),
            "the pass changed the model" if changed else "the pass changed nothing",
        )

        after = load_program(result.model, scratch)
        _require(not was_valid or after.defect() is None, f"the result is not valid: {after.defect()}")
        if keeps_dynamic_axes:
            _check_axes(signature, after.signature())

    try:
        again = apply(result.model, [pass_], inputs=inputs if promise != "interface" else None, verify=False)
    except Error as error:
        # What the first run moved or renamed is no longer there.
        _require(promise == "interface", f"a second run fails: {error}")
    else:
        _require(not _changed(again), "a second run changes the model again")
    return result


def _changed(result: Result) -> bool:
    return any(stage["status"] == "changed" for stage in result.report["stages"])


def _check_axes(before: Signature, after: Signature) -> None:
    shapes = {port.name: port.shape for port in (*after.inputs, *after.outputs)}
    for port in (*before.inputs, *before.outputs):
        for axis, (old, new) in enumerate(zip(port.shape or (), shapes.get(port.name) or (), strict=False)):
            _require(
                isinstance(old, int) or not isinstance(new, int),
                f"axis {axis} of {port.name!r} is no longer dynamic",
            )


def _content(model: Any) -> bytes:
    import onnx
    import onnx_ir as ir

    if isinstance(model, str | os.PathLike):
        return Path(model).read_bytes()
    return bytes((model if isinstance(model, onnx.ModelProto) else ir.to_proto(model)).SerializeToString())


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise AssertionError(message)
