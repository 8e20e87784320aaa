"""Private names of torch and ExecuTorch are used only in `surgery/private_api`."""

import ast
import re
from pathlib import Path

import pytest

import gsurg

SOURCE = Path(gsurg.__file__).parent
LIBRARY = re.compile(r"(torch|torchao|executorch)(\.|$)")
PRIVATE = re.compile(r"(^|\.)_(?!_)")
STANDARD = {
    "_asdict",
    "_exit",
    "_fields",
    "_replace",
}  # public in the standard library, despite the underscore


def private_names(text):
    """List the private imports, attributes and keywords of a module that works with one of the libraries."""
    nodes = list(ast.walk(ast.parse(text)))
    imported = [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    imported += [
        f"{n.module}.{each.name}" for n in nodes if isinstance(n, ast.ImportFrom) for each in n.names
    ]
    imported = list(filter(LIBRARY.match, imported))
    if not imported and "graph.aten" not in text:
        return []
    own = STANDARD | set(re.findall(r"(?:def |self\.)(_\w+)", text))
    used = []
    for node in nodes:
        match node:
            case ast.Attribute(owner, name) if not re.match(
                r"(self|cls)$|torch\.ops\.\w+$", ast.unparse(owner)
            ):
                used.append(name)
            case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
                used.append(name)
            case ast.keyword(str(name)):
                used.append(name)
    return [name for name in (*imported, *used) if PRIVATE.search(name) and name not in own]


@pytest.mark.slow
def test_no_other_module_uses_a_private_name():
    files = [file for file in SOURCE.rglob("*.py") if file.parent.name != "private_api"]
    found = {file.relative_to(SOURCE).as_posix(): private_names(file.read_text("utf-8")) for file in files}
    assert found and not {file: names for file, names in found.items() if names}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("from torch.utils import _pytree as pytree", ["torch.utils._pytree"]),
        ("def f():\n from executorch.exir._serialize import x", ["executorch.exir._serialize.x"]),
        ("import torch._dynamo", ["torch._dynamo"]),
        ("import torch\ntorch._C.f()", ["_C"]),
        ("import torch\nnode.target._schema", ["_schema"]),
        ("import torch\ngetattr(target, '_schema', None)", ["_schema"]),
        ("from executorch import exir\nexir.Config(_skip=True)", ["_skip"]),
        ("import torch\ntorch.ops.aten._to_copy, torch.__version__, self._own, row._replace()", []),
        ("import os\nos._other", []),
    ],
)
def test_each_kind_of_use_is_seen(code, expected):
    assert private_names(code) == expected
