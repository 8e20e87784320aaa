"""Puts findings into words and tables, with no markup yet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gsurg.inspect import text
from gsurg.inspect.blame.effect import Blame, Effect
from gsurg.inspect.diff.changes import Item
from gsurg.inspect.diff.drift import Drift
from gsurg.inspect.diff.sketch import Sketch
from gsurg.inspect.findings import A, B, Findings
from gsurg.inspect.render.document import operators
from gsurg.inspect.snapshot import Snapshot, first_output
from gsurg.surgery.graph.lineage import flatten
from gsurg.surgery.verify.metrics import Comparison, worst

Tone = Literal["plain", "good", "bad"]
MARKS = {"same": " ", "added": "+", "removed": "-", "changed": "~"}
_AMPLE_HEADROOM = 1e4
"""From here on the factor would not fit its column, and no longer matters."""


@dataclass
class Section:
    title: str
    lines: list[str] = field(default_factory=list)
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    tone: Tone = "plain"

    def shown(self, most: int) -> tuple[Sequence[Sequence[str]], str]:
        """Return the first rows, and a line that counts the others if there are any."""
        more = len(self.rows) - most
        return self.rows[:most], f"and {more:,} more" if more > 0 else ""


def stages(snapshots: Sequence[Snapshot], labels: str = "") -> list[Section]:
    """Tabulate the stages, and list what a run noted about each."""
    header = ["stage", "level", "nodes", "size"]
    if snapshots[0].record is not None:
        header += ["SNR to previous", "to original", "time"]
    rows, told = [], []
    for index, each in enumerate(snapshots):
        name = f"{labels[index]}  {each.name}" if labels else each.name
        rows.append([name, each.level, f"{each.nodes or 0:,}", text.size(each.bytes) if each.bytes else ""])
        if record := each.record:
            previous = "failed" if record.status == "failed" else _lowest(record.previous)
            rows[-1] += [previous, _lowest(record.original), f"{record.seconds:.1f} s"]
            declined = [[one.subject, one.reason] for one in record.declined]
            if record.notes or declined:
                told.append(Section(each.name, record.notes, ("declined", "because"), declined))
    return [Section("Stages", header=header, rows=rows), *told]


def comparison(findings: Findings) -> list[Section]:
    assert findings.a is not None
    counts = [(op, f"{a:,}", f"{b:,}") for op, (a, b) in operators(findings.a.rows, findings.b.rows).items()]
    sections = [verdict(findings), *(_blamed(findings.blame) if findings.blame else ())]
    sections += [part(findings) for part in (_first_divergence, _outputs, _introduced, _changes)]
    sections.append(Section("Operators", header=("operator", "A", "B"), rows=counts))
    return [each for each in sections if each.lines or each.rows]


def single(findings: Findings) -> list[Section]:
    counts = Counter(row.op for row in flatten(findings.b.rows) if row.op != "output")
    ops = {name: row.op for name, row in findings.producers[B].items()}
    tightest = [
        (name, ops[name], span(each, " to "), headroom(each.headroom), f"{each.non_finite:,}")
        for name, each in findings.tightest()
    ]
    notes = findings.numerics.notes if findings.numerics else []
    header = "value", "operator", "range", "headroom", "not finite"
    sections = [
        Section("Operators", [], ("operator", "nodes"), [(op, f"{n:,}") for op, n in counts.most_common()]),
        Section("Nearest to overflowing in float16", notes, header, tightest),
    ]
    return [each for each in sections if each.lines or each.rows]


def verdict(findings: Findings) -> Section:
    numerics = findings.numerics
    if numerics is None:
        return Section(
            "Not run", ["The run folder holds no numerics for these two. Make it with --keep-stages."]
        )
    lowest = worst(numerics.outputs)
    if lowest is None:
        return Section("The models differ", numerics.notes, tone="bad")
    if numerics.fault is not None:  # the figures of the traced samples do not show it
        return Section("The outputs differ", numerics.notes, tone="bad")
    samples = text.counted(len(numerics.samples), "sample")
    lines = [f"Lowest of {samples}: {text.snr(lowest.snr)}, at {lowest.value!r} on {lowest.sample}."]
    if problem := lowest.problem or lowest.quiet_channel:
        lines = [f"The output {lowest.value!r} differs on {lowest.sample}: {problem}."]
    if numerics.heard and not lowest.holds():
        lines.append(f"To a listener: {numerics.heard}.")
    if numerics.floor_snr is not None:
        floor = text.snr(numerics.floor_snr)
        lines.append(
            f"This model amplifies rounding, which alone moves A as far ({floor}). No node adds more."
        )
    if numerics.agree:
        lines += [f"Not reached: {gap.what} ({gap.how})." for gap in numerics.gaps]
        return Section("The outputs agree", lines + numerics.notes, tone="good")
    return Section("The outputs differ", lines + numerics.notes, tone="bad")


def headroom(factor: float | None) -> str:
    if factor is None:
        return ""
    if factor < 1 or factor >= _AMPLE_HEADROOM:
        return "over" if factor < 1 else "ample"
    return f"{factor:.1f}x" if factor < 10 else f"{factor:.0f}x"


def span(sketch: Sketch, between: str = "..") -> str:
    return f"{text.number(sketch.low)}{between}{text.number(sketch.high)}"


def origin(drift: Drift) -> str:
    if drift.own is None:
        return "The node does not run on A's tensors, so its error may come from an earlier node."
    if drift.kind == "agrees" and drift.own.max_error:
        return f"The node only rounds, in half precision. Fed A's own tensors: {text.snr(drift.own.snr)}."
    verb = "introduces" if drift.kind == "introduces" else "inherits"
    return f"The node {verb} the error. Fed A's own tensors: {drift.own.problem or text.snr(drift.own.snr)}."


def heard(effect: Effect) -> dict[str, str]:
    """Write the listener's figures that rank an effect, by the titles of their columns."""
    found = effect.heard
    return {
        **({} if found.mel_gap is None else {"mel gap": f"{found.mel_gap:.3f} dB"}),
        **({} if found.moved is None else {"moved": f"{found.moved:.1%}"}),
        **({} if found.flipped is None else {"flipped": f"{found.flipped:.2%}"}),
    }


def _blamed(blame: Blame) -> list[Section]:
    if not blame.changed:
        return [Section("Blame", [f"On {blame.sample}, each node of B gives what A's does."])]
    modules, nodes = blame.ranked_modules(), blame.ranked_nodes()
    titles = list(dict.fromkeys(title for _, effect in (*modules, *nodes) for title in heard(effect)))

    def figures(effect: Effect) -> list[str]:
        return [text.snr(effect.snr), *(heard(effect).get(title, "") for title in titles)]

    method = f"A's output against that of A with one part as B has it, on {blame.sample}."
    reach = f"{len(nodes):,} of {text.counted(blame.changed, 'changed node')} measured alone, from the worst parts."
    by_module = [(path, *figures(effect)) for path, effect in modules]
    by_node = [(row.name or first_output(row), row.op, *figures(effect)) for row, effect in nodes]
    lines = [*([] if modules else [method]), *([reach] if len(nodes) < blame.changed else [])]
    return [
        Section("Blame by module", [method] if modules else [], ("module", "SNR", *titles), by_module),
        Section("Blame by node", lines, ("node", "operator", "SNR", *titles), by_node),
    ]


def _lowest(comparisons: Sequence[Comparison]) -> str:
    found = worst(comparisons)
    return text.snr(found.snr if found else None)


def _outputs(findings: Findings) -> Section:
    outputs = sorted(findings.numerics.outputs if findings.numerics else (), key=lambda each: each.snr)
    rows = []
    for each in outputs:
        error = each.problem or text.number(each.max_error)
        rows.append((each.value, text.snr(each.snr), error, f"{each.cosine:.6f}", each.sample))
    return Section("Outputs", header=("output", "SNR", "largest error", "cosine", "on"), rows=rows)


def _first_divergence(findings: Findings) -> Section:
    drift = findings.first_divergence
    if drift is None:
        return Section("First divergence")
    row = findings.producers[A].get(drift.a)
    lines = [f"{drift.a!r}" + (f", from the {row.describe()}" if row else "")]
    if drift.a != drift.b:
        other = findings.producers[B].get(drift.b)
        lines.append(f"In B it is {drift.b!r}" + (f", from the {other.describe()}" if other else ""))
    return Section(
        "First divergence",
        [*lines, f"On {drift.total.sample}: {drift.total.describe()}.", origin(drift)],
        tone="bad",
    )


def _introduced(findings: Findings) -> Section:
    kinds = Counter(each.kind for each in findings.drifts.values())
    if not kinds.keys() - {"agrees"}:
        return Section("Error by node")
    culprits = [
        (each, each.own) for each in findings.drifts.values() if each.kind == "introduces" and each.own
    ]
    ops = {name: row.op for name, row in findings.producers[A].items()}
    rows = [
        (each.a, ops.get(each.a, ""), text.snr(own.snr), text.snr(each.total.snr))
        for each, own in sorted(culprits, key=lambda pair: pair[1].snr)
    ]
    sample = next(iter(findings.drifts.values())).total.sample
    line = (
        f"Of {text.counted(len(findings.drifts), 'paired value')}, {kinds['agrees']:,} agree on {sample}. "
        f"Error is introduced at {kinds['introduces']:,} and inherited at {kinds['inherits']:,}."
    )
    return Section("Error by node", [line], ("introduced at", "operator", "own SNR", "total SNR"), rows)


def _changes(findings: Findings) -> Section:
    """Tabulate the changes, with one row for all that have the same operators and causes."""
    alike: dict[tuple[str, str, str], list[Item]] = {}
    for item in findings.items:
        if item.kind != "same":
            alike.setdefault((MARKS[item.kind], item.summary(), ", ".join(item.causes[:2])), []).append(item)
    rows = [
        (f"{mark} {summary}", f"{len(items):,}", first_output(items[0].row), causes)
        for (mark, summary, causes), items in sorted(alike.items(), key=lambda pair: -len(pair[1]))
    ]
    width = 4 if any(row[3] for row in rows) else 3
    counts = findings.counts()
    changed = ", ".join(f"{counts[kind]:,} {kind}" for kind in ("changed", "added", "removed"))
    lines, header = [f"{changed}, {counts['same']:,} the same."], ("change", "times", "first at", "by")
    return Section("Changes", lines, header[:width], [row[:width] for row in rows])
