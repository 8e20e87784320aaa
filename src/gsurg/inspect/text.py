"""How names and figures are written, wherever they are shown."""

import re
import unicodedata

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#!@]|:(?=[/\w])|(?<=www)\.|^[-+=]|(?<=^\d)\.")


def printable(text: str) -> str:
    """Escape control codes, so that a name from a model cannot move the cursor or reverse the text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text)


def as_markdown(text: str) -> str:
    """Escape all that GitHub would read as markup, HTML, a link, an emoji or a mention, in a table too."""
    return _MARKDOWN.sub(lambda mark: f"\\{mark[0]}", printable(text))


def size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def snr(value: float | None) -> str:
    """Write an SNR. Reports store 300 dB for equal values, and -300 for a mismatch such as a NaN."""
    if value is None:
        return ""
    return "exact" if value >= 300 else "differs" if value <= -300 else f"{value:.1f} dB"


def number(value: float) -> str:
    """Write a number to three digits, in at most eight characters."""
    if value and not 0.01 <= abs(value) < 1e5:
        mantissa, _, exponent = f"{value:.1e}".partition("e")
        return f"{mantissa}e{int(exponent)}" if exponent else mantissa
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
