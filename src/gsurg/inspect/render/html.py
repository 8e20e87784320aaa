"""Writes sections and plots as one HTML page that loads nothing and runs nothing."""

import html
from collections.abc import Iterable, Iterator, Sequence

from gsurg.inspect import series
from gsurg.inspect.findings import Findings
from gsurg.inspect.render import html_audio
from gsurg.inspect.render.sections import Section
from gsurg.inspect.text import printable, snr
from gsurg.surgery.verify.metrics import ROUNDING_SNR

_MOST_ROWS, _MOST_WAVES = 200, 2
"""More would make the page large, and `--json` has every row."""
_WIDTH, _HEIGHT, _MARGIN = 900, 180, 56
_STYLE = """
:root { color-scheme: light dark; --good: #2a9d62; --bad: #e5484d; --warn: #d99a1b; --line: #8885 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
p, td { overflow-wrap: anywhere }
h1 { font-size: 1.4rem } h2 { font-size: 1.1rem; margin: 1.8rem 0 .4rem } p { margin: .2rem 0 }
.good { color: var(--good) } .bad { color: var(--bad) }
table { border-collapse: collapse; font: 13px ui-monospace, monospace; margin-top: .5rem }
th, td { text-align: left; padding: .2rem 1.4rem .2rem 0; border-bottom: 1px solid var(--line) }
svg { width: 100% } svg text { font-size: 11px; fill: currentColor } svg line { stroke: var(--line) }
.agrees { fill: var(--good) } .inherits { fill: var(--warn) } .introduces { fill: var(--bad) } .wave { fill: #4a8fe7 }
.sides { display: grid; grid-template-columns: repeat(auto-fit, minmax(16rem, 1fr)); gap: 1rem }
figure { margin: .4rem 0 } figcaption { font-weight: 600 } audio { width: 100% }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; media-src data:"


def render(title: str, sections: Sequence[Section], findings: Findings) -> str:
    body = [*map(_section, sections[:2]), *_plots(findings), *map(_section, sections[2:])]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{_escape(title)}</title><style>{_STYLE}</style>"
    )
    return "\n".join(
        ['<!doctype html><html lang="en">', head, f"<h1>{_escape(title)}</h1>", *body, "</html>\n"]
    )


def _escape(text: str) -> str:
    return html.escape(printable(text))


def _section(section: Section) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{_escape(cell)}</{tag}>' for cell in cells)}</tr>"

    rows, more = section.shown(_MOST_ROWS)
    parts = [f'<h2 class="{section.tone}">{_escape(section.title)}</h2>']
    parts += [f"<p>{_escape(line)}</p>" for line in section.lines]
    if rows:
        parts += ["<table>", row("th", section.header), *(row("td", cells) for cells in rows), "</table>"]
    return "\n".join([*parts, f"<p>{more}</p>"] if more else parts)


def _plots(findings: Findings) -> Iterator[str]:
    if points := series.by_depth(findings):
        sample = _escape(findings.drifts[points[0].value].total.sample)
        yield f"<h2>Error by depth</h2><p>The SNR of each of B's values against A's, on {sample}."
        yield "Red nodes introduce error, amber ones inherit it, and green ones agree.</p>"
        yield _depth(series.columns(points, min(len(points), _WIDTH // 2)), findings)
    if numerics := findings.numerics:
        for name, both in list(numerics.audio.items())[:_MOST_WAVES]:
            yield f"<h2>Listen to {_escape(name)}, on {_escape(numerics.sample)}</h2>"
            yield from html_audio.figures(*both, numerics.sample_rate)


def _depth(points: Sequence[series.Bar], findings: Findings) -> str:
    parts = []
    for level in (0.0, 40.0, ROUNDING_SNR, 120.0):
        y = 8 + _HEIGHT * level / series.BEST_SNR
        parts.append(
            f'<line x1="{_MARGIN}" x2="100%" y1="{y:.0f}" y2="{y:.0f}"/><text y="{y + 4:.0f}">{level:.0f} dB</text>'
        )
    step = _WIDTH / len(points)
    for index, point in enumerate(points):
        drift, height = findings.drifts[point.value], max(point.height * _HEIGHT, 1)
        parts.append(
            f'<rect class="{point.kind}" x="{_MARGIN + index * step:.1f}" y="{8 + _HEIGHT - height:.1f}" '
            f'width="{step:.1f}" height="{height:.1f}"><title>{_escape(drift.a)}: {snr(drift.total.snr)}</title></rect>'
        )
    below = _HEIGHT + 24
    parts.append(f'<text x="{_MARGIN}" y="{below}">first value</text>')
    parts.append(f'<text x="100%" y="{below}" text-anchor="end">last value, in the order of computing</text>')
    size = f"{_WIDTH + _MARGIN} {below + 4}"
    return f'<svg viewBox="0 0 {size}" shape-rendering="crispEdges">{"".join(parts)}</svg>'
