"""`gsurg diff` finds a planted fault, and raises no alarm at a rewrite that is right."""

import base64
import html.parser
import io
import re

import numpy as np
import onnx
import pytest
import soundfile
from markdown_it import MarkdownIt

import gsurg
from support import hub
from support.old_runtime import RUNS_IRFFT
from support.onnx_tools import VOC, model, noise, run, snr, two_layers
from support.random_graphs import Generator, feeds, seeds
from support.tampering import HOSTILE, all_half, deep_weight, permuted, renamed, saved, scaled, scrambled


@pytest.fixture
def diff(cli, tmp_path):
    def compare(a, b, *arguments):
        outcome = cli("diff", *saved(tmp_path, a=a, b=b), "--json", *arguments)
        assert outcome.code == (0 if outcome.json["agree"] else 1)
        return outcome.json

    return compare


def attention():
    """Three siblings that differ in their weights alone."""
    return model(
        """g (float[B,T,32] x) => (float[B,T,32] y) {
            q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)  kt = Transpose<perm=[0,2,1]>(k)
            s = MatMul(q, kt)  p = Softmax(s)  o = MatMul(p, v)  biased = Add(o, bias)  y = Add(biased, x) }""",
        **{name: noise(32, 32, seed=seed) / 6 for seed, name in enumerate(["wq", "wk", "wv"], 1)},
        bias=noise(32),
    )


@pytest.mark.parametrize("disguise", [lambda m: m, scrambled, permuted])
@pytest.mark.parametrize(("weight", "value"), [("wq", "q"), ("wk", "k"), ("wv", "v"), ("bias", "biased")])
def test_a_scaled_weight_is_named(diff, weight, value, disguise):
    found = diff(attention(), disguise(scaled(attention(), weight)))
    assert not found["agree"]
    assert found["first_divergence"]["value"] == value
    assert [each["value"] for each in found["introduced"]] == [value]
    assert [[node["value"] for node in change["removed"]] for change in found["changes"]] == [[value]]


@pytest.mark.parametrize("disguise", [lambda m: m, scrambled, permuted])
def test_a_model_agrees_with_itself(diff, disguise):
    found = diff(attention(), disguise(attention()))
    assert found["agree"] and found["first_divergence"] is None and not found["changes"]


def test_figures_equal_the_runtimes_own(diff, tmp_path):
    a, b, x = attention(), scaled(attention(), "wv"), noise(2, 9, 32)
    np.savez(tmp_path / "x.npz", x=x)
    found = diff(a, b, "--inputs", "x.npz")
    assert found["outputs"][0]["snr"] == pytest.approx(snr(run(a, x=x)["y"], run(b, x=x)["y"]), abs=0.01)
    assert found["first_divergence"]["snr"] == pytest.approx(-20 * np.log10(0.02), abs=0.01)
    assert found["values"] == {"agrees": 5, "introduces": 1, "inherits": 3}


@pytest.mark.parametrize("memory", ["1", "1024"])
def test_a_second_fault_is_told_from_the_error_that_it_inherits(diff, memory):
    b = scrambled(scaled(scaled(attention(), "wq", 1.3), "bias", 1.01))
    found = diff(attention(), b, "--dim", "T=200", "--dim", "B=4", "--memory", memory)
    assert [each["value"] for each in found["introduced"]] == ["q", "biased"]
    assert found["introduced"][1]["own_snr"] > found["introduced"][1]["snr"] + 10


def test_min_snr_loosens_the_verdict_but_not_the_finding(diff):
    found = diff(attention(), scaled(attention(), "wv"), "--min-snr", "25")
    assert found["agree"] and found["first_divergence"]["value"] == "v"


@pytest.mark.parametrize(
    "changed",
    ["r = LeakyRelu(h)", "t = Relu(h)  r = Mul(t, half)", "t = Abs(h)  r = Relu(t)", "r = Identity(h)"],
)
@pytest.mark.parametrize("disguise", [lambda m: m, scrambled])
def test_a_changed_operator_is_blamed_no_later_than_its_reader(diff, changed, disguise):
    text = "g (float[B,64] x) => (float[B,64] y) {{ h = MatMul(x, a)  {}  y = MatMul(r, b) }}"
    weights = {"a": noise(64, 64, seed=1), "b": noise(64, 64, seed=2), "half": np.float32(0.5)}
    found = diff(
        model(text.format("r = Relu(h)"), **weights), disguise(model(text.format(changed), **weights))
    )
    first = found["first_divergence"]["value"]
    assert first == "r" or (first == "y" and disguise is scrambled and "Leaky" not in changed)


def test_a_wrong_reshape_is_blamed_though_its_elements_are_right(diff):
    text = "g (float[24] x) => (float[?,?] y) { r = Reshape(x, shape)  y = Softmax(r) }"
    found = diff(model(text, shape=[4, 6]), model(text, shape=[6, 4]))
    assert found["first_divergence"]["value"] == "r" and "shape" in found["first_divergence"]["problem"]


def test_a_name_that_another_tool_left_on_another_value_is_no_divergence(diff):
    a = model(
        """g (float[B,8] x) => (float[B,8] y) {
            h = MatMul(x, w)  t = Transpose(h)  s = Mul(t, gain)  u = Transpose(s)  y = MatMul(u, last) }""",
        w=noise(8, 8), gain=np.float32(3), last=noise(8, 8, seed=1),
    )  # fmt: skip
    b = model(
        """g (float[B,8] x) => (float[B,8] y) {
            h = MatMul(x, w)  t = Transpose(h)  u = Transpose(t)  y = MatMul(u, last) }""",
        w=3 * noise(8, 8), last=noise(8, 8, seed=1),
    )  # fmt: skip
    assert diff(a, b)["first_divergence"] is None
    assert diff(a, scaled(b, "last"))["first_divergence"]["value"] == "y"


def test_a_difference_that_a_norm_hides_is_still_named(diff):
    a = model(
        "g (float[B,16] x) => (float[B,16] y) { h = MatMul(x, w)  y = LayerNormalization<epsilon=1e-12>(h, g) }",
        w=noise(16, 16), g=np.ones(16),
    )  # fmt: skip
    found = diff(a, scaled(a, "w"))
    assert found["agree"] and found["first_divergence"]["value"] == "h"


def test_only_rounding_is_excused_by_the_models_floor(diff):
    text = "g (float[B,4096] x) => (float[B,4096] y) {{ {}  big = Mul(b, far)  y = Sin(big) }}"
    weights = {
        "p": np.float32(1.1),
        "q": np.float32(0.7),
        "pq": np.float32(1.1 * 0.7),
        "far": np.float32(1e5),
    }
    a = model(text.format("t = Mul(x, p)  b = Mul(t, q)"), **weights)
    b = model(text.format("b = Mul(x, pq)"), **weights)
    found = diff(a, b)
    assert found["agree"] and found["outputs"][0]["snr"] < 60 and found["floor_snr"] < 60
    assert found["first_divergence"] is None
    assert diff(a, scaled(b, "pq", 1.001))["first_divergence"]["value"] == "b"


def test_an_overflow_in_half_precision_comes_before_its_rounding(diff):
    a = model(
        """g (float[B,64] x) => (float[B,64] y) {
            h = MatMul(x, w)  square = Mul(h, h)  mean = ReduceMean(square)  root = Sqrt(mean)  y = Div(h, root) }""",
        w=60 * noise(64, 64),
    )
    first = diff(a, all_half(a))["first_divergence"]
    assert first["value"] == "square" and first["non_finite"] > 0


def test_half_precision_is_a_difference_even_with_no_culprit(diff):
    found = diff(two_layers(), all_half(two_layers()))
    assert not found["agree"] and not found["introduced"] and found["first_divergence"]["value"] == "h"


def test_noise_is_the_same_on_both_sides(diff):
    a = model(
        "g (float[B,64] x) => (float[B,64] y) { n = RandomNormalLike(x)  m = Mul(n, w)  y = Add(x, m) }",
        w=noise(64),
    )
    assert diff(a, scrambled(a))["agree"]
    assert diff(a, scrambled(scaled(a, "w")))["first_divergence"]["value"] == "m"


def test_a_fault_in_a_subgraph_is_laid_on_its_node(diff):
    a = model(
        """g (float[B,16] x) => (float[B,16] y) {
            size = Size(x)  some = Greater(size, zero)
            z = If(some) <then_branch = t () => (float[B,16] u) { m = Mul(x, w)  u = Tanh(m) },
                          else_branch = e () => (float[B,16] v) { v = Neg(x) }>
            y = Relu(z) }""",
        w=noise(16), zero=0,
    )  # fmt: skip
    assert not diff(a, scrambled(a))["changes"]
    assert diff(a, scrambled(scaled(a, "w")))["first_divergence"]["value"] == "z"


def test_a_model_that_does_not_run_is_followed_as_far_as_it_does(diff):
    text = "g (float[6] x) => (float[?,?] y) { n = Shape(x)  s = Concat<axis=0>(n, rest)  y = Reshape(x, s) }"
    found = diff(model(text, rest=[1]), model(text, rest=[2]))
    assert found["first_divergence"]["value"] == "s"
    assert any("does not run" in note for note in found["notes"])


def test_models_with_other_inputs_differ(diff):
    found = diff(two_layers(64), two_layers(32))
    assert not found["agree"] and "different inputs" in found["notes"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "passes", [["strip-istft"], ["optimize", "set-shape:frames=50"], ["rename:audio=wave"]]
)
def test_host_steps_and_pinned_sizes_are_taken_into_account(cli, passes):
    gsurg.apply(VOC, passes, "out.onnx")
    for pair in ((VOC, "out.onnx"), ("out.onnx", VOC)):
        outcome = cli("diff", *pair, "--json")
        assert outcome.code == 0 and outcome.json["first_divergence"] is None


def test_a_part_is_fed_from_the_whole(cli, tmp_path):
    (whole,) = saved(tmp_path, whole=attention())
    gsurg.apply(whole, ["extract:inputs=p,v,outputs=o"], "part.onnx")
    found = cli("diff", whole, "part.onnx", "--json").json
    assert found["values"] == {"agrees": 1} and not found["agree"]


@pytest.mark.parametrize("seed", seeds(25, long=(1, 7)))
def test_random_graphs_agree_with_their_optimized_and_scrambled_selves(diff, tmp_path, seed):
    source = Generator(seed).build(steps=12)
    result = scrambled(gsurg.apply(source, ["optimize"], verify=False).model, seed)
    np.savez(tmp_path / "x.npz", **feeds(2, 6, 6))
    try:
        run(source, **feeds(2, 6, 6))
    except Exception:
        np.savez(tmp_path / "x.npz", **feeds(1, 1, 1))
    found = diff(source, result, "--inputs", "x.npz")
    assert found["agree"] and found["first_divergence"] is None


@pytest.mark.hub
def test_minilm_against_onnxsim(diff):
    import onnxsim

    source = onnx.load(hub.fetch("minilm"))
    simplified, _ = onnxsim.simplify(source)
    found = diff(source, simplified)
    assert found["agree"] and found["first_divergence"] is None
    weight, value = deep_weight(simplified, "MatMul")
    assert diff(source, scrambled(scaled(simplified, weight)))["first_divergence"]["value"] == value


@pytest.mark.hub
def test_piper_with_a_scaled_weight_and_no_names(diff):
    source = onnx.load(hub.fetch("piper"))
    weight, value = deep_weight(source, "Conv", 0.9)
    found = diff(source, scrambled(scaled(source, weight)))
    assert [each["value"] for each in found["introduced"]] == [value]


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.attributes = set(), "", set()
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text_everywhere(cli, tmp_path, name):
    a = renamed(two_layers(), lambda each: name if each == "h" else each)
    a.graph.node[0].name = name
    outcome = cli(
        "diff", *saved(tmp_path, a=a, b=scaled(a, "a")), "--markdown", "r/d.md", "--html", "r/d.html"
    )
    shown = name.replace("\x1b", "\\x1b").replace("\x07", "\\x07")
    assert outcome.code == 1 and shown in outcome.out and "\x1b" not in outcome.out
    markdown = (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).render((tmp_path / "r/d.md").read_text())
    )
    for page in (Page(markdown), Page((tmp_path / "r/d.html").read_text())):
        assert shown in page.text and "\x1b" not in page.text
        assert not page.tags & {"script", "a", "em", "code", "link", "img"} and not page.attributes & {
            "src",
            "href",
        }


@RUNS_IRFFT
def test_the_page_plays_both_sides_and_their_difference(cli, tmp_path):
    source, feeds = onnx.load(VOC), {onnx.load(VOC).graph.input[0].name: noise(1, 80, 40)}
    changed = scaled(source, deep_weight(source, "Conv")[0], 1.001)
    np.savez("x.npz", **feeds)
    flags = "--inputs", "x.npz", "--sample-rate", 16000, "--blame", "--html", "d.html"
    cli("diff", *saved(tmp_path, a=source, b=changed), *flags)
    page = (tmp_path / "d.html").read_text()
    clips = re.findall(r'src="data:audio/wav;base64,(.*?)"', page)
    (a, rate), (b, _), (gap, _) = (soundfile.read(io.BytesIO(base64.b64decode(each))) for each in clips)
    old, new = (run(each, **feeds)["audio"][0] for each in (source, changed))
    gain, peak = 10 ** (int(re.search(r"raised by (\d+) dB", page)[1]) / 20), max(1, abs(old).max())
    assert rate == 16000 and page.count("src=") == 3 and "href" not in page
    assert min(snr(old / peak, a), snr(new / peak, b), snr((new - old) * gain / peak, gap)) > 40
    assert all(text in Page(page).text for text in ("8 kHz", "0 s", "Blame by node"))


def test_the_page_has_its_plots(cli, tmp_path):
    source = onnx.load(VOC)
    cli(
        "diff",
        *saved(tmp_path, a=source, b=scaled(source, deep_weight(source, "Conv")[0])),
        "--html",
        "d.html",
    )
    page = Page((tmp_path / "d.html").read_text())
    assert {"rect", "polygon", "path"} <= page.tags and "Error by depth" in page.text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.onnx", "missing.onnx"], "missing.onnx"),
        (["a.onnx", "."], "gsurg inspect"),
        (["a.onnx", "a.onnx", "--html", "a.onnx"], "would replace"),
        (["a.onnx", "a.onnx", "--inputs", "missing.npz"], "missing.npz"),
        (["a.onnx", "a.onnx", "--dim", "Q=3"], "Q"),
    ],
)
def test_bad_input(cli, tmp_path, arguments, cause):
    saved(tmp_path, a=two_layers())
    outcome = cli("diff", *arguments)
    assert outcome.code == 2 and cause in outcome.err


def test_a_lookalike_behind_a_fault_is_no_second_fault(diff):
    """`s` is nearly `h`, and B has only one of the two under another name."""
    weights = {"w": noise(64, 64), "v": noise(64, 64, seed=1), "near": np.float32(1.01)}
    text = "g (float[B,64] x) => (float[B,64] y) {{ f = MatMul(x, w)  {}  y = Tanh(m) }}"
    a = model(text.format("h = Relu(f)  m = MatMul(h, v)"), **weights)
    b = model(text.format("t = Mul(f, near)  s = Relu(t)  p = MatMul(s, v)  m = Div(p, near)"), **weights)
    assert [each["value"] for each in diff(a, scaled(b, "w", 1.1))["introduced"]] == ["f"]
