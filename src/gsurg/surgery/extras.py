"""Says what to install when an optional library is missing."""

from importlib.util import find_spec

from gsurg.surgery.errors import InputError

_EXTRAS = {
    "torch": "torch",
    "openvino": "openvino",
    "executorch": "edge",
    "transformers": "hf",
    "diffusers": "hf",
}


def require(package: str, purpose: str) -> None:
    """Raise InputError if `package` is missing. `purpose` is the subject of the message, as in "export"."""
    if find_spec(package) is None:
        raise InputError(
            f"{purpose} needs {package}. In a clone of gsurg: pip install '.[{_EXTRAS[package]}]'"
        )
