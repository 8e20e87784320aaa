"""Loads a Python file of the user's, which holds a pass or a model."""

import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType


def load_file(path: Path) -> ModuleType:
    """Run a file as a module, with its folder on the import path. Raises whatever the file raises.

    The module is put into `sys.modules`, as dataclasses and strict capture need, but never in another's place.
    """
    path, name = path.absolute(), path.stem.replace(".", "_")
    sys.path.append(str(path.resolve().parent))
    if name in sys.modules or ((rival := find_spec(name)) and rival.origin != str(path.resolve())):
        name = f"{name}_{len(sys.modules)}"
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(path)
    # Compiled here, since cached bytecode can outlive an edit within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
