"""Writes a model's host steps as one file that needs nothing of gsurg.

The Python is this package's own source, so it cannot drift from what the checks ran. The JavaScript is in `js/`.
"""

import ast
import json
import re
import textwrap
from collections.abc import Callable, Iterable
from importlib import resources
from typing import Any

from gsurg.host.kinds import KINDS

SUFFIXES = {"python": ".py", "js": ".mjs"}
MARK = "Written by `gsurg host`"

_WIDTH = 110  # of the written file, as of this project's own source
_ROOM_FOR_KEY = 20
# How a step's file imports another of this package, in either language.
_OWN_IMPORT = re.compile(
    r'^(?:from gsurg\.host\.(\w+) import |import [^;]* from "\./(\w+)\.js";)', re.MULTILINE
)

_PYTHON_HEAD = '''"""The host steps of one model, in NumPy alone. {mark}.

    outputs = after(run(before(inputs)))  # dicts of arrays by name; equals the original model's outputs
"""
'''
_PYTHON_API = '''
def before(inputs):
    """Turn the original model's inputs into the graph's."""
    return _run(BEFORE, inputs)


def after(outputs):
    """Turn the graph's outputs into the original model's."""
    return _run(AFTER, outputs)


def _run(steps, arrays):
    arrays = dict(arrays)
    for step in steps:
        arrays = _STEPS[step["step"]](step, arrays)
    return arrays
'''
_PYTHON_STREAM = '''

def stream(spec=None, *, length=None):
    """Start an iSTFT that takes the graph's output in chunks of frames: `push` each, then `flush`."""
    return open_stream(AFTER, spec, length)
'''
_PYTHON_LIVE = '''

def generate(inputs, run=None):
    """Take all of the input at once, and yield the output as it is computed. See `connect` for `run`."""
    return start(run).generate(inputs)


def start(run=None):
    """Start a clip whose input comes in pieces: `push` each, then `flush`. See `connect` for `run`."""
    host = {"before": BEFORE, "after": AFTER, "stream": STREAM}
    return Live(host, run or connect(), lambda step, arrays: _run([step], arrays))


@cache
def connect(folder=Path(__file__).parent):
    """Open the graphs in onnxruntime, and return `run(part, feeds)`, which gives that graph's outputs by name."""
    import onnxruntime

    sessions = {part: onnxruntime.InferenceSession(Path(folder, file)) for part, file in FILES.items()}
    names = {part: [each.name for each in session.get_outputs()] for part, session in sessions.items()}
    return lambda part, feeds: dict(zip(names[part], sessions[part].run(None, feeds)))
'''
_JS_HEAD = """// The host steps of one model, with no dependency. {mark}.
//
//   const outputs = after(await run(before(inputs)));  // equals the original model's outputs
//
// Each takes and gives an object of tensors by name. A tensor is {{type, data, dims}}, as an ort.Tensor is.
"""
_JS_API = """
/** Turn the original model's inputs into the graph's. */
export const before = (inputs) => BEFORE.reduce(runStep, { ...inputs });

/** Turn the graph's outputs into the original model's. */
export const after = (outputs) => AFTER.reduce(runStep, { ...outputs });

const runStep = (tensors, step) => STEPS[step.step](step, tensors);
"""
_JS_STREAM = """
/** Start an iSTFT that takes the graph's output in chunks of frames: `push` each, then `flush`. */
export const stream = ({ spec, length } = {}) => openStream(AFTER, spec, length);
"""
_JS_LIVE = """
/** Take all of the input at once, and yield the output as it is computed. `run` comes from `connect`. */
export const generate = (inputs, run) => start(run).generate(inputs);

/** Start a clip whose input comes in pieces: await `push` of each, then `flush`. `run` comes from `connect`. */
export function start(run) {
  if (typeof run !== "function") throw new Error("give the graphs first: start(await connect(ort))");
  return new Live({ before: BEFORE, after: AFTER, stream: STREAM }, run, runStep);
}

/** Open the graphs in onnxruntime, and resolve to `run(part, feeds)`. By default they lie beside this file. */
export async function connect(ort, options = {}, folder = new URL(".", import.meta.url)) {
  const sessions = {};
  for (const [part, file] of Object.entries(FILES)) {
    const url = new URL(encodeURIComponent(file), new URL(folder, globalThis.location?.href ?? import.meta.url));
    const model = url.protocol === "file:" ? process.getBuiltinModule("fs").readFileSync(url) : url.href;
    sessions[part] = await ort.InferenceSession.create(model, options);
  }
  const wrap = ([name, { type, data, dims }]) => [name, new ort.Tensor(type, data, dims)];
  return (part, feeds) => sessions[part].run(Object.fromEntries(Object.entries(feeds).map(wrap)));
}
"""


def source(document: dict[str, Any], language: str) -> str:
    """Return the text of the standalone file, for a document that `meta.read` has accepted."""
    host = document["host"]
    kinds = sorted({step["step"] for step in (*host["before"], *host["after"])})
    model = {key: document.get(key, []) for key in ("inputs", "outputs")}
    data = {"MODEL": document["model"] | model, "BEFORE": host["before"], "AFTER": host["after"]}
    if plan := host.get("stream"):
        first = {"first": plan["first"]["file"]} if plan["first"] else {}
        data |= {"STREAM": plan, "FILES": first | {"step": document["model"]["file"]}}
    return (_python if language == "python" else _javascript)(kinds, data)


def _python(kinds: list[str], data: dict[str, Any]) -> str:
    api, modules = _PYTHON_API, [_module_of(kind) for kind in kinds]
    if "istft" in kinds:
        api, modules = api + _PYTHON_STREAM, [*modules, "stream"]
    imports: set[str] = set()
    if "STREAM" in data:
        api, modules = api + _PYTHON_LIVE, [*modules, "live"]
        imports = {"from functools import cache", "from pathlib import Path"}
    bodies = []
    for text in _sources(modules, "{}.py").values():
        tree = ast.parse(text)
        heads = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports |= {line for line in map(ast.unparse, heads) if "gsurg" not in line}
        about = textwrap.indent(ast.get_docstring(tree) or "", "# ", lambda _: True).replace("# \n", "#\n")
        bodies.append(about + "\n" + "\n".join(text.split("\n")[heads[-1].end_lineno :]))
    ordered = sorted(imports, key=lambda line: ("numpy" in line, line.startswith("from"), line))
    table = "_STEPS = {" + ", ".join(f'"{kind}": {kind}' for kind in kinds) + "}\n"
    code = [f"\n{each}" for each in (api, *bodies, table)]
    constants = [f"{name} = {_literal(value, ascii)}\n" for name, value in data.items()]
    return "\n".join([_PYTHON_HEAD.format(mark=MARK), *ordered, *code, *constants])


def _javascript(kinds: list[str], data: dict[str, Any]) -> str:
    module_syntax = re.compile(r"^import [^;]*;\n+|^export ", re.MULTILINE)
    head = _JS_HEAD.format(mark=MARK) + _JS_API + (_JS_STREAM if "istft" in kinds else "")
    modules = [_module_of(kind) for kind in kinds]
    if "STREAM" in data:
        head, modules = head + _JS_LIVE, [*modules, "live"]
    code = [module_syntax.sub("", text) for text in _sources(modules, "js/{}.js").values()]
    constants = [f"export const {name} = {_literal(each, _in_javascript)};\n" for name, each in data.items()]
    return "\n".join([head, *code, f"const STEPS = {{ {', '.join(kinds)} }};\n", *constants])


def _module_of(kind: str) -> str:
    return KINDS[kind].run.__module__.rpartition(".")[2]


def _sources(modules: Iterable[str], file_name: str) -> dict[str, str]:
    """Read these modules and all that they import from this package, each after its imports."""
    found: dict[str, str] = {}
    for module in modules:
        text = resources.files(__package__).joinpath(file_name.format(module)).read_text(encoding="utf-8")
        found |= _sources(map("".join, _OWN_IMPORT.findall(text)), file_name) | {module: text}
    return found


def _in_javascript(value: Any) -> str:
    """Write a value as JSON that is also safe inside an HTML script element."""
    return json.dumps(value).replace("<", "\\u003c")


def _literal(value: Any, spell: Callable[[Any], str], indent: str = "") -> str:
    """Write JSON data as source code, with long lists wrapped. Names from a model stay inside string literals."""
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
    if len(inner) + len(line) < _WIDTH - _ROOM_FOR_KEY and "\n" not in line:
        return f"{brackets[0]}{line}{brackets[1]}"
    if isinstance(value, list) and all(isinstance(each, int | float) for each in value):
        items = [row.rstrip(",") for row in textwrap.wrap(line, _WIDTH - len(inner), break_on_hyphens=False)]
    return brackets[0] + "".join(f"\n{inner}{item}," for item in items) + f"\n{indent}{brackets[1]}"
