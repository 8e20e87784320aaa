"""Reads a `.pt2` file without running any code that it holds."""

import math
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from gsurg.surgery.errors import InputError, brief
from gsurg.surgery.formats.aten.fields import Damaged
from gsurg.surgery.formats.aten.members import Members
from gsurg.surgery.formats.aten.screen import Unsafe, screen, screen_examples
from gsurg.surgery.private_api.torch import from_json, serializer

_PROGRAM = "models/model.json"
_AGAIN = "Download or export it again."


def read(path: Path, *, trusted: bool) -> ExportedProgram:
    """Load a program. If `trusted`, use torch's own loader, which unpickles objects and loads compiled code."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    try:
        with _open(path) as file:
            return torch.export.load(path) if trusted else _Archive(file, path).program()
    except Unsafe as error:
        raise InputError(
            f"{path} holds {error}, and loading that could run code. "
            "If you trust where the file came from, pass --trust-pt2."
        ) from None
    except Damaged as error:
        raise InputError(f"{path} is damaged: {error}. {_AGAIN}") from error
    except (InputError, MemoryError, OSError):
        raise
    except Exception as error:
        raise InputError(
            f"{path} does not load in torch {torch.__version__}: {_cause(error)}. {_AGAIN}"
        ) from error


def _open(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a .pt2 file. {_AGAIN}") from error


def _cause(error: BaseException) -> str:
    """Say what torch met. It wraps that in an error which holds the whole node and a traceback."""
    while type(error).__name__ == "SerializeError" and (inner := error.__cause__ or error.__context__):
        error = inner
    if isinstance(error, KeyError):
        return f"it refers to {brief(error, 100)}, which is not defined"
    return brief(Exception(str(error).strip().partition("\n")[0] or "its graph is not consistent"), 200)


class _Archive:
    def __init__(self, file: zipfile.ZipFile, path: Path) -> None:
        self._members = Members(file, path.stat().st_size)
        if any(name.startswith("data/aotinductor/") for name in self._members.entries):
            raise Unsafe("compiled code")
        if "serialized_exported_program.json" in file.namelist():
            raise Unsafe("a program in the pickled format of torch 2.7 and older")
        if _PROGRAM not in self._members.entries:
            raise InputError(f"{path} holds no exported program. Make one with `gsurg export`.")

    def program(self) -> ExportedProgram:
        document = self._members.document(_PROGRAM, "ExportedProgram")
        screen(document)
        weights, constants = self._tensors("weights"), self._tensors("constants")
        _check_stored(document["graph_module"], weights | constants)
        # Given dicts and tuples in place of bytes, torch's deserializer unpickles nothing.
        deserializer = serializer().ExportedProgramDeserializer()
        return deserializer.deserialize(
            from_json("ExportedProgram", document), weights, constants, self._examples()
        )

    def _examples(self) -> tuple[Any, ...] | None:
        name = "data/sample_inputs/model.pt"
        if name not in self._members.entries or not self._members.read(name):
            return None
        match self._members.unpickled(name):
            case [tuple() | list(), dict()] as examples:
                screen_examples(examples)
                return tuple(examples)
        raise Damaged(f"{name} does not hold the arguments of a call")

    def _tensors(self, kind: str) -> dict[str, Any]:
        if f"data/{kind}/model.pt" in self._members.entries:  # as torch 2.8 wrote them
            return dict(self._members.unpickled(f"data/{kind}/model.pt"))
        tensors = {}
        storages: dict[str, bytearray] = {}
        table = self._members.document(f"data/{kind}/model_{kind}_config.json", "PayloadConfig")
        for name, entry in table["config"].items():
            file = f"data/{kind}/{entry['path_name']}"
            if entry["use_pickle"]:
                tensors[name] = self._members.unpickled(file)
                continue
            if file not in storages:
                storages[file] = bytearray(self._members.read(file))
            tensor = _view(name, storages[file], entry["tensor_meta"])
            tensors[name] = torch.nn.Parameter(tensor, requires_grad=False) if entry["is_param"] else tensor
        return tensors


def _view(name: str, data: bytearray, meta: Any) -> torch.Tensor:
    if not isinstance(meta, dict):
        raise Damaged(f"the weight {name!r:.100} has no type or shape")
    shape, strides = ([each.get("as_int") for each in meta[key]] for key in ("sizes", "strides"))
    offset, dtype = meta["storage_offset"].get("as_int"), serializer().deserialize_scalar_type(meta["dtype"])
    if None in (*shape, *strides, offset):
        raise Damaged(f"the weight {name!r:.100} has no fixed shape")
    if not math.prod(shape):
        return torch.zeros(shape, dtype=dtype)
    # torch fills an empty member with zeros, which would pass for a model.
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if (needed := (last + 1) * dtype.itemsize) > len(data):
        raise Damaged(
            f"the weight {name!r:.100} needs {needed:,} bytes, and the file has {len(data):,} for it"
        )
    return torch.frombuffer(data, dtype=dtype, count=len(data) // dtype.itemsize).as_strided(
        shape, strides, offset
    )


def _check_stored(module: dict[str, Any], tensors: dict[str, Any]) -> None:
    """Raise Damaged if a weight that the graph reads is missing, or is blown up beyond what the graph expects."""
    described = module["graph"]["tensor_values"]
    for spec in module["signature"]["input_specs"]:
        ((kind, fields),) = spec.items()
        if kind not in ("parameter", "buffer", "tensor_constant"):
            continue
        name = fields[f"{kind}_name"]
        if not isinstance(tensor := tensors.get(name), torch.Tensor):
            raise Damaged(f"it lacks the weight {name!r:.100}")
        # A stride of 0 lets a few bytes have any shape. Other weights may differ from the graph, after a user's pass.
        repeats = tensor.layout == torch.strided and tensor.numel() > tensor.untyped_storage().nbytes()
        if repeats and (meta := described.get(fields["arg"]["name"])):
            shape, wanted = list(tensor.shape), [each.get("as_int") for each in meta["sizes"]]
            if shape != wanted and None not in wanted:
                raise Damaged(
                    f"the weight {name!r:.100} has the shape {shape!r:.80}, and the graph expects {wanted!r:.80}"
                )
