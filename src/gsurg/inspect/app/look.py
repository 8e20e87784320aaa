"""Colours and signs. Each colour comes with a sign, so that nothing is lost without colour."""

from rich.text import Text

from gsurg.inspect.text import printable

GOOD, WARN, BAD = "#7fd88f", "#f0c674", "bold #ff6b7a"
ACCENT, MODULE, FAINT = "#7aa2f7", "bold #bb9af7", "#7d859f"
BOLD_ACCENT = f"bold {ACCENT}"
KIND_STYLES = {"same": "", "added": GOOD, "removed": "#ff6b7a", "changed": WARN}
DRIFT_STYLES = {"agrees": GOOD, "inherits": WARN, "introduces": BAD}
DRIFT_SIGNS = {"agrees": " ", "inherits": "·", "introduces": "▲"}
BARS = " ▁▂▃▄▅▆▇█"

Piece = str | tuple[str, str]


def plain(*pieces: Piece) -> Text:
    """Build styled text that is never read as markup and has no control codes. All text goes through here."""
    styled = ((piece, "") if isinstance(piece, str) else piece for piece in pieces)
    return Text.assemble(*((printable(text), style) for text, style in styled))


def bar(height: float, line: int, lines: int) -> str:
    """Pick the character on `line`, from the top, of a bar of height 0 to 1. Any height above 0 shows."""
    eighths = max(round(height * lines * 8), height > 0) - 8 * (lines - 1 - line)
    return BARS[min(max(eighths, 0), 8)]
