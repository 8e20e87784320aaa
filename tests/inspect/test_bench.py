"""`gsurg bench`. No test here depends on how fast the machine is."""

import numpy as np
import onnx
import pytest

from gsurg.inspect.bench import figures
from support.onnx_tools import model, noise


def save(name, text, **weights):
    onnx.save(model(f"g {text}", **weights), name)
    return name


def layers(name="a.onnx", port="x", width=16):
    text = (
        f"(float[1,T,{width}] {port}) => (float[1,T,16] y) {{ h = MatMul({port}, w) a = Sin(h) y = Sin(a) }}"
    )
    return save(name, text, w=noise(width, 16))


def calls(report):
    return {each["op"]: each["calls"] for each in report["operators"]}


@pytest.mark.slow
def test_reports_each_model_against_the_first(cli):
    wide = save("b.onnx", "(float[1,T,16] x) => (float[1,T,W] y) { y = MatMul(x, w) }", w=noise(16, 500_000))
    report = cli("bench", layers(), wide, "--dim", "T=9", "--runs", 7, "--threads", 1, "--json").json
    first, second = report["models"]
    assert (report["runs"], report["threads"], first["sample"]) == (7, 1, "noise, T=9")
    assert (calls(first), calls(second)) == ({"MatMul": 1, "Sin": 2}, {"MatMul": 1})
    assert first["speed"] is None
    assert second["speed"]["low"] <= second["speed"]["median"] <= second["speed"]["high"]
    assert 0 < first["latency_ms"]["min"] <= first["latency_ms"]["median"] <= first["latency_ms"]["p90"]
    assert first["memory_bytes"] is None or first["memory_bytes"] < 32e6 < second["memory_bytes"]


def test_prints_names_as_plain_text(cli):
    outcome = cli("bench", layers("[red]a.onnx"), layers("b.onnx", port="renamed"), "--runs", 2)
    assert outcome.code == 0
    for words in (
        "2 runs each, in turns, on noise, T=64",
        "[red]a.onnx",
        "b.onnx is not clearly faster",
        "Sin",
    ):
        assert words in outcome.out
    assert "other inputs" not in outcome.out


def test_says_when_models_share_no_input(cli):
    report = cli("bench", layers(), layers("b.onnx", width=8), "--runs", 1, "--no-operators", "--json").json
    assert "takes other inputs than a.onnx" in report["models"][1]["notes"][0]
    assert report["models"][1]["operators"] is None


def test_feeds_a_model_through_its_host_steps(cli):
    save("a.onnx", "(float[2] x, float[3] z) => (float[5] y) { y = Concat<axis=0>(x, z) }")
    cli("apply", "a.onnx", "--pass", "rename:x=left", "-o", "b.onnx")
    np.savez("in.npz", z=noise(3), x=noise(2))
    report = cli("bench", "a.onnx", "b.onnx", "--inputs", "in.npz", "--runs", 1, "--json").json
    assert [(each["sample"], each["notes"]) for each in report["models"]] == [("in.npz", [])] * 2


def test_counts_the_nodes_in_a_loop_and_not_the_loop(cli):
    text = """(float[4] x) => (float[4] y) {
        n = Constant<value_int=3>()
        y = Loop(n, , x) <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) { d = Or(c, c) w = Sin(v) }>
    }"""
    assert calls(cli("bench", save("a.onnx", text), "--runs", 1, "--json").json["models"][0]) == {
        "Or": 3,
        "Sin": 3,
    }


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ("missing.onnx", "missing.onnx does not exist"),
        ("raw.pt2", "Convert it first"),
        ("unknown.onnx", "unknown.onnx does not load"),
        ("short.onnx", "short.onnx does not run on noise, T=64"),
    ],
)
def test_names_the_model_that_cannot_be_timed(cli, second, words):
    save("unknown.onnx", "(float[1,T,16] x) => (float[1,T,16] y) { y = NoSuchOperator(x) }")
    save("short.onnx", "(float[1,T,16] x) => (float[1,T,16] y) { y = Add(x, w) }", w=noise(3, 16))
    outcome = cli("bench", layers(), second)
    assert outcome.code == 2
    assert words in outcome.err


@pytest.mark.slow
def test_times_a_pte_beside_its_onnx(cli):
    torch = pytest.importorskip("torch")
    pytest.importorskip("executorch")

    class Model(torch.nn.Linear):
        def forward(self, x):
            return super().forward(super().forward(x).cumsum(1)).cumsum(1)

    torch.export.save(torch.export.export(Model(16, 16), (torch.zeros(1, 5, 16),)), "m.pt2")
    assert cli("apply", "m.pt2", "-o", "m.pte").code == 0
    report = cli("bench", "m.pte", layers(), "--runs", 2, "--threads", 1, "--json").json
    assert [each["runtime"].split()[0] for each in report["models"]] == ["ExecuTorch", "onnxruntime"]
    assert calls(report["models"][0]) == {"XnnpackBackend": 2, "cumsum": 2}
    assert report["models"][1]["notes"] == []


@pytest.mark.parametrize(("rounds", "rank"), [(6, 1), (8, 1), (9, 2), (12, 3), (20, 6), (100, 40)])
def test_the_interval_is_that_of_the_sign_tests_tables(rounds, rank):
    speed = figures.speed(range(1, rounds + 1), [1] * rounds)
    assert (speed["low"], speed["high"]) == (rank, rounds + 1 - rank)


def test_a_disturbed_round_moves_nothing():
    baseline = [2.0] * 10 + [20.0, 2.0]
    assert figures.speed(baseline, [1.0] * 10 + [10.0, 9.0]) == {
        "median": 2,
        "low": 2,
        "high": 2,
        "is_clear": True,
    }
    assert not figures.speed([2.0] * 5, [1.0] * 5)["is_clear"]
