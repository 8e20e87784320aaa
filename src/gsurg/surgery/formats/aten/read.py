"""Reads a `.pt2` file without running any code that it holds."""

import io
import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from gsurg.surgery.errors import InputError, brief
from gsurg.surgery.formats.aten.screen import Unsafe, screen, screen_examples
from gsurg.surgery.private_api.torch import from_json, serializer

_PROGRAM = "models/model.json"


def read(path: Path, *, trusted: bool) -> ExportedProgram:
    """Load a program. If `trusted`, use torch's own loader, which unpickles objects and loads compiled code."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    try:
        with zipfile.ZipFile(path) as file:
            return torch.export.load(path) if trusted else _Archive(file, path).program()
    except Unsafe as error:
        raise InputError(
            f"{path} holds {error}, and loading that could run code. "
            "If you trust where the file came from, pass --trust-pt2."
        ) from None
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is damaged, or is not a .pt2 file. Download or export it again.") from error
    except (InputError, MemoryError, OSError):
        raise
    except Exception as error:
        raise InputError(
            f"{path} does not load in torch {torch.__version__}: {type(error).__name__}: {brief(error)}. "
            "Export it again."
        ) from error


class _Archive:
    def __init__(self, file: zipfile.ZipFile, path: Path) -> None:
        self._file = file
        # All entries are in one top folder, whose name varies.
        self._entries = {name.partition("/")[2]: name for name in file.namelist()}
        if any(name.startswith("data/aotinductor/") for name in self._entries):
            raise Unsafe("compiled code")
        if "serialized_exported_program.json" in file.namelist():
            raise Unsafe("a program in the pickled format of torch 2.7 and older")
        if _PROGRAM not in self._entries:
            raise InputError(f"{path} holds no exported program. Make one with `gsurg export`.")

    def program(self) -> ExportedProgram:
        document = json.loads(self._read(_PROGRAM))
        screen(document)
        # Given dicts and tuples in place of bytes, torch's deserializer unpickles nothing.
        stored = self._tensors("weights"), self._tensors("constants"), self._examples()
        deserializer = serializer().ExportedProgramDeserializer()
        return deserializer.deserialize(from_json("ExportedProgram", document), *stored)

    def _read(self, name: str) -> bytes:
        return self._file.read(self._entries[name])

    def _unpickle(self, name: str) -> Any:
        try:
            return torch.load(io.BytesIO(self._read(name)), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise Unsafe(f"a pickled Python object in {name!r}") from None

    def _examples(self) -> tuple[Any, ...] | None:
        name = "data/sample_inputs/model.pt"
        if name not in self._entries or not self._read(name):
            return None
        screen_examples(examples := tuple(self._unpickle(name)))
        return examples

    def _tensors(self, kind: str) -> dict[str, Any]:
        if f"data/{kind}/model.pt" in self._entries:  # as torch 2.8 wrote them
            return dict(self._unpickle(f"data/{kind}/model.pt"))
        tensors = {}
        storages: dict[str, bytearray] = {}
        for name, entry in json.loads(self._read(f"data/{kind}/model_{kind}_config.json"))["config"].items():
            file = f"data/{kind}/{entry['path_name']}"
            if entry["use_pickle"]:
                tensors[name] = self._unpickle(file)
                continue
            if file not in storages:
                storages[file] = bytearray(self._read(file))
            tensor = _view(storages[file], from_json("TensorMeta", entry["tensor_meta"]))
            tensors[name] = torch.nn.Parameter(tensor, requires_grad=False) if entry["is_param"] else tensor
        return tensors


def _view(data: bytearray, meta: Any) -> torch.Tensor:
    serialize = serializer()
    dtype, shape = serialize.deserialize_scalar_type(meta.dtype), serialize.deserialize_size(meta.sizes)
    if not data:
        return torch.zeros(shape, dtype=dtype)
    offset = serialize.deserialize_storage_offset(meta.storage_offset)
    strides = serialize.deserialize_stride(meta.strides)
    return torch.frombuffer(data, dtype=dtype).as_strided(shape, strides, offset)
