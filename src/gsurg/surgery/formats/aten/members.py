"""Reads the members of a `.pt2` archive, and names the one that is damaged."""

import io
import json
import pickle
import re
import zipfile
from typing import Any

import torch

from gsurg.surgery.formats.aten.fields import Damaged, check_fields
from gsurg.surgery.formats.aten.screen import Unsafe

_REFUSED_OBJECT = re.compile(r"GLOBAL|allowlisted")
"""torch raises one kind of error for a class that it does not allow, and for bytes that are no pickle."""


class Members:
    def __init__(self, file: zipfile.ZipFile, size: int) -> None:
        """`size` is that of the whole archive, in bytes."""
        self._file, self._size = file, size
        # All members are in one top folder, whose name varies.
        self.entries = {each.filename.partition("/")[2]: each for each in file.infolist()}

    def read(self, name: str) -> bytes:
        if (entry := self.entries.get(name)) is None:
            raise Damaged(f"it lacks its member {name!r:.100}")
        # zipfile would seek there, and reserve that much memory, before it notices.
        if not 0 <= entry.header_offset <= self._size - entry.compress_size:
            raise Damaged(f"its member {name!r:.100} reaches outside the file")
        try:
            if entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # all that torch reads
                return self._file.read(entry)
        except (MemoryError, OSError):
            raise
        except Exception as error:
            raise Damaged(f"its member {name!r:.100} cannot be unpacked, or fails its checksum") from error
        raise Damaged(f"its member {name!r:.100} is compressed in a way that torch does not read")

    def document(self, name: str, kind: str) -> dict[str, Any]:
        """Parse a member, and check that it fits the dataclass called `kind` in torch's schema."""
        try:
            document: dict[str, Any] = json.loads(self.read(name))
        except (ValueError, RecursionError) as error:
            raise Damaged(f"{name} is cut short, or is not JSON") from error
        check_fields(kind, document, name)
        return document

    def unpickled(self, name: str) -> Any:
        damaged = Damaged(f"its member {name!r:.100} is cut short, or is not as torch.save writes it")
        # torch would take anything else for its oldest format, and allocate whatever sizes that states.
        if not (data := self.read(name)).startswith(b"PK\3\4"):
            raise damaged
        try:
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        except Exception as error:
            if isinstance(error, pickle.UnpicklingError) and _REFUSED_OBJECT.search(str(error)):
                raise Unsafe(f"a pickled Python object in {name!r:.100}") from None
            raise damaged from error
