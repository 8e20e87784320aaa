"""Describes passes from their declarations, for the terminal, JSON and the docs."""

from collections.abc import Iterable
from typing import Any

from gsurg.surgery.run.protocol import PROMISES, Option, Pass

_PLACEHOLDERS = {bool: "true|false", int: "N", float: "NUMBER", str: "TEXT", list: "A,B,..."}


def usage(option: Option) -> str:
    if option.kind is dict:
        return "NAME=VALUE,..."
    return f"{option.name}={'|'.join(map(str, option.choices)) or _PLACEHOLDERS[option.kind]}"


def explain(option: Option) -> str:
    if option.default is None:
        return option.help
    return f"{option.help} Default: {str(option.default).lower() if option.kind is bool else option.default}."


def contract(declaration: Pass) -> str:
    return f"Works on {', '.join(declaration.levels)}. Promises {PROMISES[declaration.promise]}."


def to_json(declaration: Pass) -> dict[str, Any]:
    options = [
        {
            "name": o.name,
            "type": o.kind.__name__,
            "default": o.default,
            "choices": list(o.choices),
            "help": o.help,
        }
        for o in declaration.options
    ]
    facts = {"name": declaration.name, "help": declaration.help, "promise": declaration.promise}
    return facts | {"levels": list(declaration.levels), "options": options}


def markdown(declarations: Iterable[Pass]) -> str:
    lines = [
        "# Pass reference",
        "",
        "Generated from the catalog by `make docs`. `gsurg passes NAME` prints the same.",
    ]
    for declaration in declarations:
        lines += ["", f"## {declaration.name}", "", f"{declaration.help} {contract(declaration)}"]
        if declaration.options:
            lines += ["", "| Option | Meaning |", "|---|---|"]
        for option in declaration.options:
            spelled = usage(option).replace("|", "\\|")
            lines.append(f"| `{spelled}` | {explain(option)} |")
    return "\n".join(lines) + "\n"
