"""Writes a model's host steps as one file that needs nothing of gsurg.

The Python is this package's own source, so it cannot drift from what the checks ran. The JavaScript is in `js/`.
"""

import ast
import json
import re
import textwrap
from collections.abc import Callable
from importlib import resources
from typing import Any

SUFFIXES = {"python": ".py", "js": ".mjs"}
MARK = "Written by `gsurg host`"

_PYTHON_PARTS = {
    "cast": ["ports"],
    "rename": ["ports"],
    "fit": ["formula", "features"],
    "normalize": ["formula", "features"],
    "stft": ["formula", "features"],
    "istft": ["formula", "istft", "stream"],
}
_JS_PARTS = {
    "cast": ["ports"],
    "rename": ["ports"],
    "fit": ["inputs"],
    "normalize": ["inputs"],
    "stft": ["formula", "fft", "inputs", "stft"],
    "istft": ["formula", "fft", "istft"],
}
_WIDTH = 110

_PYTHON_HEAD = '''"""The host steps of one model, in NumPy alone. {mark}.

    outputs = after(run(before(inputs)))  # dicts of arrays by name; equals the original model's outputs
"""
'''
_PYTHON_API = '''
def before(inputs):
    """The original model's inputs, as the graph takes them."""
    return _run(BEFORE, inputs)


def after(outputs):
    """The graph's outputs, as the original model gave them."""
    return _run(AFTER, outputs)


def _run(steps, arrays):
    arrays = dict(arrays)
    for step in steps:
        arrays = _STEPS[step["step"]](step, arrays)
    return arrays
'''
_PYTHON_STREAM = '''

def stream(spec=None, *, length=None):
    """An iSTFT that takes the graph's output in chunks of frames: `push` each, then `flush`."""
    return open_stream(AFTER, spec, length)
'''
_JS_HEAD = """// The host steps of one model, with no dependency. {mark}.
//
//   const outputs = after(await run(before(inputs)));  // equals the original model's outputs
//
// Each takes and gives an object of tensors by name. A tensor is {{type, data, dims}}, as an ort.Tensor is.
"""
_JS_API = """
/** The original model's inputs, as the graph takes them. */
export const before = (inputs) => BEFORE.reduce(runStep, { ...inputs });

/** The graph's outputs, as the original model gave them. */
export const after = (outputs) => AFTER.reduce(runStep, { ...outputs });

const runStep = (tensors, step) => STEPS[step.step](step, tensors);
"""
_JS_STREAM = """
/** An iSTFT that takes the graph's output in chunks of frames: `push` each, then `flush`. */
export const stream = ({ spec, length } = {}) => openStream(AFTER, spec, length);
"""


def source(document: dict[str, Any], language: str) -> str:
    """`document` is a meta file that `meta.read` has accepted."""
    host = document["host"]
    kinds = sorted({step["step"] for step in (*host["before"], *host["after"])})
    model = {key: document.get(key, []) for key in ("inputs", "outputs")}
    data = {"MODEL": document["model"] | model, "BEFORE": host["before"], "AFTER": host["after"]}
    return (_python if language == "python" else _javascript)(kinds, data)


def _python(kinds: list[str], data: dict[str, Any]) -> str:
    imports: set[str] = set()
    bodies = []
    for name in dict.fromkeys(part for kind in kinds for part in _PYTHON_PARTS[kind]):
        text = _read(f"{name}.py")
        tree = ast.parse(text)
        heads = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports |= {line for line in map(ast.unparse, heads) if "gsurg" not in line}
        about = textwrap.indent(ast.get_docstring(tree) or "", "# ", lambda _: True).replace("# \n", "#\n")
        bodies.append(about + "\n" + "\n".join(text.split("\n")[heads[-1].end_lineno :]))
    table = ", ".join(f'"{kind}": {kind}' for kind in kinds)
    return "\n".join(
        [
            _PYTHON_HEAD.format(mark=MARK),
            *sorted(imports, key=lambda line: ("numpy" in line, line.startswith("from"), line)),
            _PYTHON_API.replace("\n", "\n\n", 1) + _PYTHON_STREAM * ("istft" in kinds),
            *(f"\n{body}" for body in bodies),
            f"\n_STEPS = {{{table}}}\n",
            *(f"{name} = {_literal(value, _in_python)}\n" for name, value in data.items()),
        ]
    )


def _javascript(kinds: list[str], data: dict[str, Any]) -> str:
    parts = dict.fromkeys(["tensors"] * bool(kinds) + [part for kind in kinds for part in _JS_PARTS[kind]])
    own_lines = re.compile(r"^import .*\n+|^export ", re.MULTILINE)
    return "\n".join(
        [
            _JS_HEAD.format(mark=MARK) + _JS_API + _JS_STREAM * ("istft" in kinds),
            *(own_lines.sub("", _read(f"js/{name}.js")) for name in parts),
            f"const STEPS = {{ {', '.join(kinds)} }};\n",
            *(f"export const {name} = {_literal(value, _in_javascript)};\n" for name, value in data.items()),
        ]
    )


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _in_python(value: Any) -> str:
    return f'float("{value}")' if isinstance(value, float) and value - value != 0 else ascii(value)


def _in_javascript(value: Any) -> str:
    """Safe inside a script element too."""
    return json.dumps(value).replace("<", "\\u003c")


def _literal(value: Any, spell: Callable[[Any], str], indent: str = "") -> str:
    """Names from a model only ever appear inside string literals. Long lists of numbers are wrapped."""
    if not isinstance(value, dict | list):
        return spell(value)
    inner, brackets = indent + "    ", "{}" if isinstance(value, dict) else "[]"
    if isinstance(value, dict):
        # As a plain key, __proto__ would set a JavaScript object's prototype.
        keys = (f"[{spell(k)}]" if k == "__proto__" and spell is _in_javascript else spell(k) for k in value)
        items = [
            f"{key}: {_literal(each, spell, inner)}" for key, each in zip(keys, value.values(), strict=True)
        ]
    else:
        items = [_literal(each, spell, inner) for each in value]
    line = ", ".join(items)
    if len(inner) + len(line) < _WIDTH - 20 and "\n" not in line:
        return f"{brackets[0]}{line}{brackets[1]}"
    if isinstance(value, list) and all(isinstance(each, int | float) for each in value):
        items = [row.rstrip(",") for row in textwrap.wrap(line, _WIDTH - len(inner), break_on_hyphens=False)]
    return brackets[0] + "".join(f"\n{inner}{item}," for item in items) + f"\n{indent}{brackets[1]}"
