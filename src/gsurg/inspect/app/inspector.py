"""The app itself: lays out the panes, and handles the keys."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from rich.text import Text
from textual import on, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Footer, Input, Static
from textual.worker import get_current_worker

from gsurg.inspect.app import exports, jumps, pages, status
from gsurg.inspect.app.depth_plot import DepthPlot
from gsurg.inspect.app.detail import LINK_KEYS, Detail
from gsurg.inspect.app.detail_pane import DetailPane
from gsurg.inspect.app.editor import Editor
from gsurg.inspect.app.filters import Filter
from gsurg.inspect.app.history import Draft
from gsurg.inspect.app.node_list import NodeList
from gsurg.inspect.app.outline import NodeOutline, TreeEntry
from gsurg.inspect.app.stage_bar import StageBar
from gsurg.inspect.app.stage_data import StageData, View
from gsurg.inspect.findings import A, B, Findings, most_lossy_pair
from gsurg.inspect.remote import Cancelled
from gsurg.inspect.render import sections
from gsurg.inspect.series import ASSUMED_RATE
from gsurg.inspect.text import printable
from gsurg.surgery.errors import Error

_TOAST_SECONDS = 10


class Inspector(App[None]):
    TITLE = "gsurg"
    CSS_PATH = "inspector.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "NodeList"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (32, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("e", "blame", "blame"),
        Binding("a", "edit", "edit"),
        Binding("U", "undo", show=False),
        Binding("W", "write_model", show=False),
        Binding("R", "write_recipe", show=False),
        Binding("d", "divergence(1)", "divergence"),
        Binding("D", "divergence(-1)", show=False),
        Binding("w", "worst", show=False),
        Binding("o", "overflow", show=False),
        Binding("n", "change(1)", show=False),
        Binding("N", "change(-1)", show=False),
        Binding("slash", "search", "search"),
        Binding("c", "only('changed')", show=False),
        Binding("v", "only('diverged')", show=False),
        Binding("escape", "clear", show=False),
        Binding("enter", "zoom", "detail"),
        Binding("J", "scroll_detail(3)", show=False),
        Binding("K", "scroll_detail(-3)", show=False),
        Binding("p", "walk(True)", show=False),
        Binding("u", "walk(False)", show=False),
        *(Binding(str(number), f"follow({number})", show=False) for number in range(1, LINK_KEYS + 1)),
        Binding("b,backspace", "go_back", show=False),
        Binding("right_square_bracket", "step(1)", "stage"),
        Binding("left_square_bracket", "step(-1)", show=False),
        Binding("right_curly_bracket", "move_a(1)", show=False),
        Binding("left_curly_bracket", "move_a(-1)", show=False),
        Binding("r", "report", show=False),
        Binding("x", "next_sample", show=False),
        Binding("y", "copy_extract", show=False),
        Binding("s", "save_sound", show=False),
        Binding("question_mark", "help", "help"),
        Binding("q,ctrl+c", "quit", "quit"),
    ]

    def __init__(self, data: StageData, open_draft: Callable[[], Draft]) -> None:
        """`open_draft` gives what edits are tried on. It is called at the first one, and may raise Error."""
        super().__init__()
        self.theme = "tokyo-night"
        self.data, self.view = data, View(*most_lossy_pair(data.stages))
        self._editor = Editor(self, open_draft)
        self._trail: list[TreeEntry] = []
        self.nodes = NodeList(data.outline(self.view))
        self._bar, self._plot, self._pane = StageBar(data.stages), DepthPlot(), DetailPane()
        self.status_line = Static(id="status")
        self._search = Input(
            placeholder="a name, a module, a rule, or op:Conv", compact=True, select_on_focus=False
        )

    def compose(self) -> ComposeResult:
        yield from (self._bar, self.status_line, Horizontal(self.nodes, self._pane, id="panes"), self._plot)
        yield from (self._search, Footer())

    def on_mount(self) -> None:
        self._search.display = False
        self._show_view(self.view, self.nodes.outline)

    def on_unmount(self) -> None:
        self.data.remote.close()
        self._editor.close()

    # Stages

    def action_step(self, by: int) -> None:
        """Show the next or the previous pass. From a span of several passes, show its first or its last."""
        a, b = self.view[:2]
        last = len(self.data.stages) - 1
        if abs(b - a) <= 1:
            b = min(max(b + by, 0), last)
        elif by > 0:
            b = min(a, b) + 1
        else:
            b = max(a, b)
        self._show_view(View(max(b - 1, 0), b))

    def action_move_a(self, by: int) -> None:
        self._show_view(View(min(max(self.view.a + by, 0), len(self.data.stages) - 1), self.view.b))

    @on(StageBar.Picked)
    def _pick(self, event: StageBar.Picked) -> None:
        self._show_view(View(event.stage, self.view.b) if event.as_a else View(self.view.a, event.stage))

    def action_next_sample(self) -> None:
        numerics = self._findings.numerics
        if numerics is not None and numerics.sample:
            following = (numerics.samples.index(numerics.sample) + 1) % len(numerics.samples)
            self._show_view(self.view._replace(sample=following))

    def action_blame(self) -> None:
        if self.view.a == self.view.b:
            self.toast("Blame compares two stages. Step to a pass with ], or add one with a.")
        elif not self.data.can_run(self.view):
            self.toast("Blame runs the models. Make the run folder with --keep-stages.")
        else:
            self._show_view(self.view._replace(by_blame=not self.view.by_blame))

    def _show_view(self, view: View, outline: NodeOutline | None = None) -> None:
        self.view = view
        self._bar.a, self._bar.b = view.a, view.b
        self._bar.refresh()
        if outline is not None:
            self._show(outline)
        self._run_models(view, is_shown=outline is not None)

    @work(thread=True, exclusive=True)
    def _run_models(self, view: View, *, is_shown: bool) -> None:
        worker, data = get_current_worker(), self.data

        def on_screen(function: Callable[..., Any], *arguments: Any) -> None:
            if worker.is_cancelled or not self.is_running:
                raise Cancelled
            self.call_later(lambda: worker.is_cancelled or function(*arguments))

        def progress(what: str, share: float) -> None:
            on_screen(self._set_status, status.working(what, share))

        try:
            if not is_shown:
                on_screen(self._show, data.outline(view))
            try:
                data.fill_in(view, partial(on_screen, self._show), progress)
            except Error as error:
                on_screen(self._set_status, status.failed(str(error)))
                return
            on_screen(self.show_verdict)
            for a, b in self._pairs_without_snr(data):
                self._bar.snrs[a, b] = data.output_snr(a, b, lambda *_: on_screen(self._bar.refresh))
                on_screen(self._bar.refresh)
        except (Cancelled, Error):
            return

    def _pairs_without_snr(self, data: StageData) -> list[tuple[int, int]]:
        """List the figures that the stage bar still lacks: each stage against the first and the previous one."""
        if data.stages[0].record is not None:  # a run folder has recorded them
            return []
        pairs = ((a, b) for b in range(1, len(data.stages)) for a in sorted({0, b - 1}))
        return [pair for pair in pairs if pair not in self._bar.snrs]

    def _show(self, outline: NodeOutline) -> None:
        self._trail.clear()
        self.nodes.show(outline)
        self._plot.show(outline.findings)
        self.show_verdict()

    def show_verdict(self) -> None:
        self._set_status(status.verdict(self._findings))
        self._show_selected()

    def _set_status(self, line: Text) -> None:
        if self._editor.busy_with is None:
            self.status_line.update(line, layout=False)

    # The selection

    @property
    def _findings(self) -> Findings:
        return self.nodes.outline.findings

    @property
    def detail(self) -> Detail | None:
        entry, known = self.nodes.selected, self.data.weights
        weights = known.get(self.view.a, {}), known.get(self.view.b, {})
        return Detail(self.nodes.outline, entry, weights) if entry else None

    @on(NodeList.Selected)
    def _show_selected(self) -> None:
        detail = self.detail
        self._plot.mark(detail.marked() if detail else None)
        self._pane.show(detail)

    def _jump(self, entry: TreeEntry | None, otherwise: str) -> None:
        if entry is None:
            self.nodes.border_subtitle = otherwise
            return
        self._trail += [self.nodes.selected] if self.nodes.selected else []
        self.nodes.go_to(entry)

    def _nothing_found(self, what: str) -> str:
        return f"No {what}." if self._findings.numerics else "The values have not been computed."

    def action_divergence(self, step: int) -> None:
        found = jumps.to_divergence(self.nodes.outline, self.nodes.selected, step)
        self._jump(found, self._nothing_found("value diverges"))

    def action_worst(self) -> None:
        self._jump(jumps.to_worst(self.nodes.outline), self._nothing_found("node introduces any error"))

    def action_overflow(self) -> None:
        self._jump(jumps.to_overflow(self.nodes.outline), self._nothing_found("value is a non-zero float"))

    def action_change(self, step: int) -> None:
        self._jump(jumps.to_change(self.nodes.outline, self.nodes.selected, step), "Nothing changed.")

    def action_walk(self, to_producer: bool) -> None:
        links = self.detail.links() if self.detail else []
        found = next((link.target for link in links if link.is_producer == to_producer), None)
        self._jump(found, f"It has no {'producer' if to_producer else 'user'}.")

    def action_follow(self, number: int) -> None:
        links = self.detail.links() if self.detail else []
        self._jump(links[number - 1].target if number <= len(links) else None, f"It has no link {number}.")

    def action_go_back(self) -> None:
        if self._trail:
            self.nodes.go_to(self._trail.pop())

    @on(DepthPlot.Picked)
    def _jump_in_depth(self, event: DepthPlot.Picked) -> None:
        self._jump(jumps.to_value(self.nodes.outline, event.value), "That value has no node.")

    # Filters and panes

    def action_search(self) -> None:
        self._search.display = True
        self._search.focus()

    @on(Input.Changed)
    def _narrow(self, event: Input.Changed) -> None:
        if self._search.display:
            self.nodes.narrow(replace(self.nodes.filter, query=event.value), None)

    @on(Input.Submitted)
    def _close_search(self) -> None:
        self._search.display = False
        self.nodes.focus()

    def action_only(self, kind: str) -> None:
        was = self.nodes.filter
        wanted = Filter(was.query, was.changed ^ (kind == "changed"), was.diverged ^ (kind == "diverged"))
        self.nodes.narrow(wanted, self.nodes.selected)

    def action_clear(self) -> None:
        if self.screen.has_class("-zoomed") and not self._search.display:
            self.action_zoom()
            return
        self._close_search()
        self._search.value = ""
        self.nodes.narrow(Filter(), self.nodes.selected)

    def action_zoom(self) -> None:
        entry = self.nodes.selected
        if entry and entry.is_group and not self.screen.has_class("-zoomed"):
            self.nodes.action_toggle_fold()
        else:
            self.screen.toggle_class("-zoomed")

    def action_scroll_detail(self, lines: int) -> None:
        self._pane.scroll_lines(lines)

    def action_help(self) -> None:
        self.push_screen(pages.Page("Keys", pages.HELP))

    def action_report(self) -> None:
        report = [*sections.stages(self.data.stages), sections.verdict(self._findings)]
        self.push_screen(pages.Page("Report", report))

    # Editing

    def action_edit(self) -> None:
        self._editor.edit()

    def action_undo(self) -> None:
        self._editor.undo()

    def action_write_model(self) -> None:
        self._editor.write_model()

    def action_write_recipe(self) -> None:
        self._editor.write_recipe()

    async def action_quit(self) -> None:
        if self._editor.may_quit():
            self.exit()

    def show_stages(self, data: StageData, view: View) -> None:
        self.data = data
        self._bar.show(data.stages)
        self._show_view(view, data.outline(view))

    # Copying and saving

    def action_copy_extract(self) -> None:
        in_a, in_b = self.detail.names() if self.detail else (None, None)
        stage, value = self.data.stages[self.view.b if in_b else self.view.a], in_b or in_a
        if value is None or value not in self._findings.producers[B if in_b else A]:
            self.toast("Select a node of the main graph first.")
        elif stage.level != "onnx":
            self.toast("extract cuts ONNX models only.")
        else:
            self.copy_to_clipboard(command := exports.extract_command(stage, value))
            self.toast(f"Copied: {command}")

    def action_save_sound(self) -> None:
        detail, numerics = self.detail, self._findings.numerics
        if not (detail and numerics and (waves := detail.waves())):
            self.toast("This value does not look like audio.")
            return
        name, rate = detail.names()[A] or detail.names()[B] or "", numerics.sample_rate
        try:
            paths = exports.save_waves(name, waves, rate or ASSUMED_RATE)
        except OSError as error:
            self.toast(f"Cannot write into this folder: {error.strerror}.")
            return
        assumed = "" if rate else f" at {ASSUMED_RATE:,} Hz; --sample-rate gives the true rate"
        self.toast(f"Saved {' and '.join(map(str, paths))}{assumed}.")

    def toast(self, message: str) -> None:
        self.clear_notifications()
        self.notify(printable(message), markup=False, timeout=_TOAST_SECONDS)
