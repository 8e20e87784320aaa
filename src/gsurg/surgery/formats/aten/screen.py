"""Screens the JSON of a `.pt2` file for everything that torch would run as code.

torch evaluates shape expressions and guards, imports the modules that call structures name, calls whatever a
node's target resolves to, and pastes names into the Python source that it generates for a graph.
"""

import ast
import json
import re
from contextlib import suppress
from importlib import import_module
from typing import Any

import torch

from gsurg.surgery.formats.aten.fields import Damaged
from gsurg.surgery.private_api.torch import QUANTIZED_OPERATORS, OpOverload, size_operators


class Unsafe(Exception):
    """The file holds something that could run code. The message names it, as a noun phrase."""


_SYMPY_FUNCTIONS = frozenset(
    {"Abs", "Add", "And", "CeilDiv", "CeilToInt", "CleanDiv", "Eq", "Equality", "ExprCondPair", "Float"}
    | {"FloatPow", "FloatTrueDiv", "FloorDiv", "FloorToInt", "GreaterThan", "Identity", "IntTrueDiv"}
    | {"Integer", "IsNonOverlappingAndDenseIndicator", "LShift", "LessThan", "Max", "Min", "Mod"}
    | {"ModularIndexing", "Mul", "Ne", "Not", "Or", "Piecewise", "Pow", "PowByNatural", "PythonMod", "RShift"}
    | {"Rational", "RoundDecimal", "RoundToInt", "StrictGreaterThan", "StrictLessThan", "Symbol", "ToFloat"}
    | {"TruncToFloat", "TruncToInt", "Unequality", "Where", "ceiling", "floor", "OpaqueUnaryFn_sqrt"}
)
_GUARD_FUNCTIONS = re.compile(
    r"abs|max|min|round|int|float|math\.(ceil|floor|trunc|sqrt|isnan)|torch\.(sym_(float|int|max|min)|_sym_sqrt)"
)
_SIZE_OF_INPUT = re.compile(r"L(\[('\w+'|\d+)\]|\._?[a-zA-Z]\w*)+?\.(size|stride|storage_offset)")
_INPUT = re.compile(r"L(\[('\w+'|\d+)\])+|math\.inf")
_SYMBOL = re.compile(r"(s|u|zf|zuf)\d+")
_ENDLESS_SYMBOL = re.compile(r"(u|zuf)\d{8}")
"""torch counts up to the highest number of a data-dependent symbol, one by one."""
_POWERS = frozenset({"Pow", "PowByNatural", "FloatPow", "LShift", "RShift"})
_LARGEST_EXPONENT = 1024
"""sympy works out powers exactly, however long that takes. No float holds a higher one of 2."""
_NUMBER = re.compile(r"-?[\d.]+(e[-+]?\d{1,3})?")
_PLAIN_TEXT = re.compile(r"[^\"'\\\x00-\x1f{}]*")

# Namespaces of operators that only compute, each with the module that registers it.
_NAMESPACES = {
    "aten": "torch",
    "prims": "torch",
    "quantized_decomposed": QUANTIZED_OPERATORS,
    "torchao": "torchao.quantization",
}
_TOUCH_FILES = frozenset({"from_file", "save", "_print", "warn"})
_CONTROL_FLOW = frozenset(
    {"cond", "while_loop", "map_impl", "scan", "wrap_with_set_grad_enabled", "wrap_with_autocast"}
)
_ON_SIZES = {"_operator.getitem", *size_operators()}
_NAME_KEYS = frozenset({"name", "as_name", "user_input_name"})
_PATH_KEYS = frozenset({"parameter_name", "buffer_name", "tensor_constant_name", "fqn"})
_FREE_TEXT_KEYS = frozenset({"metadata", "treespec_namedtuple_fields"})


def screen(document: dict[str, Any]) -> None:
    """Raise Unsafe or Damaged, or else change the document to load on the CPU without other libraries' classes."""
    _walk(document)
    for symbol in document["range_constraints"]:
        if _ENDLESS_SYMBOL.match(symbol):
            raise Damaged(f"it has a range for {symbol!r:.80}, a symbol that no export makes")
    for guard in document.get("guards_code", []):
        _check_expression(guard)
    for entry in document["graph_module"]["module_call_graph"]:
        if signature := entry.get("signature"):
            _check_names(signature.get("forward_arg_names") or [])
            _simplify_structures(signature)
    for spec in document["graph_module"]["signature"]["input_specs"]:
        if text := spec.get("constant_input", {}).get("value", {}).get("as_string"):
            _check_text(text)


def screen_examples(item: Any) -> None:
    """Check the dict keys in a program's example inputs, which torch pastes into the source of its guards."""
    if isinstance(item, dict):
        for key in item:
            _check_text(str(key))
    for each in item.values() if isinstance(item, dict) else item if isinstance(item, list | tuple) else ():
        screen_examples(each)


def _walk(item: Any) -> None:
    if isinstance(item, list):
        for each in item:
            _walk(each)
    for key, value in item.items() if isinstance(item, dict) else ():
        if key in ("device", "as_device") and value:
            item[key] = {"type": "cpu", "index": None}
        elif key in ("as_custom_obj", "custom_obj"):
            raise Unsafe("a custom object")
        elif isinstance(value, str):
            _check_field(key, value)
        elif key.endswith("_values") and isinstance(value, dict):
            _check_names(list(value))
            _walk(list(value.values()))
        elif key not in _FREE_TEXT_KEYS:
            _walk(value)


def _check_field(key: str, value: str) -> None:
    if key == "expr_str":
        _check_expression(value)
    elif key in ("target", "as_operator"):
        _check_operator(value)
    elif key in _NAME_KEYS and value:
        _check_names([value])
    elif key in _PATH_KEYS:
        _check_text(value)


def _check_names(names: list[Any]) -> None:
    for name in names:
        if not (isinstance(name, str) and name.isidentifier()):
            raise Unsafe(f"the name {name!r:.80}")


def _check_text(text: str) -> None:
    if not _PLAIN_TEXT.fullmatch(text):
        raise Unsafe(f"the name {text!r:.80}")


def _check_operator(target: str) -> None:
    match target.split("."):
        case ["torch", "ops", "higher_order", name] if name in _CONTROL_FLOW:
            return
        case ["torch", "ops", namespace, name, overload] if namespace in _NAMESPACES:
            with suppress(ImportError):
                import_module(_NAMESPACES[namespace])
            found = getattr(getattr(getattr(torch.ops, namespace), name, None), overload, None)
            if isinstance(found, OpOverload) and name not in _TOUCH_FILES:
                return
    if target not in _ON_SIZES:
        raise Unsafe(f"a call of {target!r:.80}")


def _check_expression(text: str) -> None:
    try:
        tree = ast.parse(text, mode="eval").body
        plain = _is_plain(tree) and "#" not in text and "\n" not in text
    except (SyntaxError, ValueError, RecursionError):
        plain = False
    if not plain:
        raise Unsafe(f"the expression {text!r:.80}")
    for exponent in _exponents(tree):
        numbers = (each.value for each in ast.walk(exponent) if isinstance(each, ast.Constant))
        if any(isinstance(each, int) and each > _LARGEST_EXPONENT for each in numbers) or _exponents(
            exponent
        ):
            raise Damaged(f"the size {text!r:.80} is too large to work out")


def _exponents(tree: ast.expr) -> list[ast.expr]:
    found = []
    for node in ast.walk(tree):
        match node:
            case ast.BinOp(_, ast.Pow() | ast.LShift() | ast.RShift(), exponent):
                found.append(exponent)
            case ast.Call(ast.Name(name), [_, exponent]) if name in _POWERS:
                found.append(exponent)
    return found


def _is_plain(tree: ast.expr) -> bool:
    """Return whether an expression is only arithmetic on numbers, symbols and the sizes of inputs."""
    match tree:
        case ast.Constant(value):
            return value is None or isinstance(value, int | float)
        case ast.Name(name):
            return bool(_SYMBOL.fullmatch(name)) or name in ("true", "false", "oo", "int_oo", "inf")
        case ast.UnaryOp(_, operand):
            return _is_plain(operand)
        case ast.BinOp(left, _, right):
            return _is_plain(left) and _is_plain(right)
        case ast.BoolOp(_, values):
            return all(map(_is_plain, values))
        case ast.Compare(left, _, others):
            return all(map(_is_plain, (left, *others)))
        case ast.IfExp(test, body, other):
            return all(map(_is_plain, (test, body, other)))
        case ast.Subscript(ast.Call() as sizes, ast.Constant(int())):
            return _is_plain(sizes)
        case ast.Subscript() | ast.Attribute():
            return bool(_INPUT.fullmatch(ast.unparse(tree)))
        case ast.Call(function, args, keywords):
            name = ast.unparse(function)
            # Only these two may take a string, since sympy evaluates any other as code.
            if name in ("Symbol", "Float") and args and isinstance(args[0], ast.Constant):
                form = _SYMBOL if name == "Symbol" else _NUMBER
                args = args[1:] if form.fullmatch(str(args[0].value)) else args
            known = (
                name in _SYMPY_FUNCTIONS or _GUARD_FUNCTIONS.fullmatch(name) or _SIZE_OF_INPUT.fullmatch(name)
            )
            return bool(known) and all(map(_is_plain, (*args, *(each.value for each in keywords))))
    return False


def _simplify_structures(signature: dict[str, Any]) -> None:
    """Replace each library's class in a call signature with a dict if it has keys, and else with a tuple."""

    def simple(tree: dict[str, Any], is_input: bool) -> dict[str, Any]:
        if tree["type"] is None:
            return {"type": None, "context": None, "children_spec": []}
        children = [simple(child, is_input) for child in tree["children_spec"]]
        keys = None
        with suppress(TypeError, ValueError):
            keys = json.loads(tree["context"])
        # The keys of inputs go into generated source. Those of outputs stay data, and so may be any text.
        plain = isinstance(keys, list) and all(
            type(k) is int or str(k).isidentifier() or (type(k) is str and not is_input) for k in keys
        )
        if plain and keys is not None and len(keys) == len(children):
            kind = tree["type"] if tree["type"] == "collections.OrderedDict" else "builtins.dict"
            return {"type": kind, "context": json.dumps(keys), "children_spec": children}
        kind = tree["type"] if tree["type"] == "builtins.list" else "builtins.tuple"
        return {"type": kind, "context": "null", "children_spec": children}

    for key in ("in_spec", "out_spec"):
        try:
            protocol, tree = json.loads(signature[key])
            signature[key] = json.dumps([protocol, simple(tree, key == "in_spec")])
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise Damaged(f"its {key}, which says how a call's values nest, cannot be read") from error
