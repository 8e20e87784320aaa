"""Reads and writes a pass's options as the command line spells them: `key=value,...`."""

import re
from typing import Any

from gsurg.surgery.errors import InputError
from gsurg.surgery.run.protocol import Call, Pass

# A comma inside quotes or square brackets does not end a token.
_TOKEN = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|[^,"'\[])*""")
_BARE = re.compile(r"""(?:[^,='"\[]|\[[^\],='"]*\])*""")
_PAIR = re.compile(r"""("[^"]*"|'[^']*'|[^="']+?)\s*=(.*)""", re.DOTALL)


def parse_options(declaration: Pass, text: str) -> dict[str, Any]:
    """Parse `key=value,...`. A list takes further items after commas, and a bare first value is the first option's."""
    kinds = {option.name: option.kind for option in declaration.options}
    options: dict[str, Any] = {}
    key = None
    for token in _tokens(declaration, text):
        if pair := _PAIR.fullmatch(token):
            key, value = _unquote(pair[1]), pair[2]
        elif kinds.get(token) is bool:
            key, value = token, "true"
        elif key is None and kinds and declaration.options[0].kind is not dict:
            key, value = declaration.options[0].name, token
        elif key is not None and kinds.get(key) is list:
            value = token
        else:
            raise InputError(
                f"{declaration.name}: expected key=value, but got {token!r}. "
                f"See `gsurg passes {declaration.name}`."
            )
        if kinds.get(key) is list:
            options.setdefault(key, []).append(_unquote(value))
        elif key in options:
            raise InputError(f"{declaration.name}: {key} is given twice. Keep one.")
        else:
            options[key] = _unquote(value)
    return options


def spell(call: Call) -> str:
    """Write the `--pass` argument that makes this call."""
    kinds = {option.name: option.kind for option in call.declaration.options}
    pairs: list[tuple[str, Any]] = []
    for key, value in call.given.items():
        if kinds[key] is dict:
            pairs += value.items()
        else:
            pairs += [(key, item) for item in (value if kinds[key] is list else [value])]
    options = ",".join(f"{quote(key)}={quote(value)}" for key, value in pairs)
    return f"{call.name}:{options}" if options else call.name


def _tokens(declaration: Pass, text: str) -> list[str]:
    tokens, position = [], 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        assert match is not None  # the pattern matches the empty string
        if text[match.end() : match.end() + 1] not in ("", ","):
            raise InputError(f"{declaration.name}: a quote or bracket in {text!r} is never closed.")
        tokens.append(match[0].strip())
        position = match.end() + 1
    return [token for token in tokens if token]


def _unquote(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def quote(value: Any) -> str:
    """Write a key or a value so that it is read back as one."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(str, value))}]"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if _BARE.fullmatch(text) and text == text.strip():
        return text
    return f"'{text}'" if '"' in text else f'"{text}"'
