"""`set-input`: makes inputs constants. This file reads the request, for both levels."""

from typing import Any

import numpy as np

from gsurg.surgery.errors import InputError
from gsurg.surgery.graph.ports import Arrays, Port
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.samples.pins import read_pins

_SHOWN_ELEMENTS = 4


def record(context: PassContext, values: dict[str, Any] | None) -> Arrays:
    """Return each input's array, and record the host steps that drop the inputs."""
    ports = context.program.signature().inputs
    if not values:
        raise InputError("set-input needs an input and its value, as in sr=16000.")
    pins = context.bridge.pins = read_pins(values, ports, "set-input:")
    if all(port.name in pins for port in ports):
        raise InputError("set-input: the model would have no input left. Leave one out.")
    for name, array in pins.items():
        if "float" in array.dtype.name and not np.isfinite(array).all():
            raise InputError(
                f"set-input:{name}: a meta file holds only finite numbers. Give a large one instead."
            )
        listed = (array.astype(float) if "float" in array.dtype.name else array).ravel().tolist()
        value, shape = (listed[:1], []) if len(set(listed)) == 1 else (listed, list(array.shape))
        context.bridge.before.append({"step": "pin", "input": name, "value": value, "shape": shape})
        shown = ", ".join(f"{each:g}" if isinstance(each, float) else str(each) for each in value)
        context.note(f"{name!r} is now {shown if len(value) <= _SHOWN_ELEMENTS else 'a constant'}")
    return pins


def followed_axes(name: str, pins: Arrays, ports: tuple[Port, ...]) -> dict[int, tuple[str, int]]:
    """For each axis along which a value must be repeated, find the input and axis that say how often."""
    shape = next(port.shape for port in ports if port.name == name) or ()
    others = [port for port in ports if port.name not in pins]
    places = {dim: (port.name, axis) for port in others for axis, dim in enumerate(port.shape or ())}
    repeated = (
        axis for axis, dim in enumerate(shape) if isinstance(dim, str) and pins[name].shape[axis] == 1
    )
    return {axis: places[shape[axis]] for axis in repeated if shape[axis] in places}
