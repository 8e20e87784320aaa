"""The files that `gsurg host` writes, and the streaming iSTFT."""

import json
import re
import runpy
import shutil
import subprocess
import sys
import textwrap
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from gsurg import host
from gsurg.host import formula, standalone
from gsurg.host.kinds import KINDS
from support.host_steps import CONDITION, FIR, STFT, istft, needs_node
from support.onnx_tools import VOC, noise, run, snr

HOSTILE = "__proto__", '"\'\'\'"""</script>\\\n${x}\u2028\u97f3'
DRIVER = """
import { readFileSync } from "node:fs";
const results = [];
for (const { file, side, tensors, chunks, length } of JSON.parse(readFileSync(0))) {
  const host = await import(file), stream = chunks && host.stream({ length: length ?? undefined });
  const given = chunks ? { ...[...chunks.map((each) => stream.push(each)), stream.flush()] } : host[side](tensors);
  results.push(Object.entries(given).map(([name, t]) => [name, t.type, t.dims, Array.from(t.data, Number)]));
}
console.log(JSON.stringify(results));
"""


def document(before=(), after=()):
    return {"model": {"file": HOSTILE[1]}, "host": {"before": list(before), "after": list(after)}}


def node(script, **options):
    needs_node()
    done = subprocess.run(
        ["node", "--input-type=module", "--eval", script], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def javascript(tmp_path):
    """Runs calls of (steps, side, arrays) or (steps, chunks, length) in one Node.js."""

    def tensor(array):
        return {"type": array.dtype.name, "dims": array.shape, "data": array.ravel().tolist()}

    def invoke(calls):
        requests = []
        for index, (steps, what, given) in enumerate(calls):
            file = tmp_path / f"{index}.mjs"
            file.write_text(
                standalone.source(document(**{what if what == "before" else "after": steps}), "js")
            )
            if isinstance(what, str):
                requests.append({"side": what, "tensors": {name: tensor(x) for name, x in given.items()}})
            else:
                requests.append({"chunks": [tensor(x) for x in what], "length": given})
            requests[-1]["file"] = file.as_uri()
        results = json.loads(node(DRIVER, input=json.dumps(requests)))
        return [{n: np.array(x, t).reshape(dims) for n, t, dims, x in each} for each in results]

    return invoke


def odd_heads(count):
    """Steps with every field varied, each with frames, a length, and the frames in chunks."""
    random = np.random.default_rng(0)

    def pick(*options):
        return options[random.integers(len(options))]

    for seed in range(count):
        n_fft = pick(4, 7, 16, 20, 33)
        bins, edges = (
            pick(n_fft // 2 + 1, n_fft // 2, n_fft),
            [random.random(pick(0, 3, 50)).tolist() for _ in "ht"],
        )
        step = istft(
            n_fft,
            pick(1, n_fft // 2, n_fft - 1, n_fft),
            bins=bins,
            activations=pick({"real": "a", "imag": ["neg", "b"]}, {"magnitude": ["abs", "a"], "phase": "b"}),
            window=np.hanning(n_fft).tolist(),
            gain=1.5,
            bin_gains=pick(None, random.random(bins).tolist()),
            envelope={
                "kind": pick("none", "window", "window_square"),
                "guarded": True,
                "head": edges[0],
                "tail": edges[1],
            },
            trim=[pick(0, -3, n_fft // 2, n_fft + 2), pick(0, -3, n_fft // 2, n_fft + 2)],
            length=pick(None, None, "spec_length"),
            then=pick("wave", ["tanh", "wave"]),
            result={"type": "float32", "shape": pick(["batch", "samples"], ["batch", 1, "samples"])},
        )
        spec = noise(pick(1, 2), pick(1, 3, 40), 2 * bins, seed=seed)
        cuts = [0, *sorted(random.integers(0, spec.shape[1] + 1, 5)), spec.shape[1]]
        yield step, spec, step["length"] and pick(5, 100, 2000), [spec[:, a:b] for a, b in pairwise(cuts)]


def whole(step, spec, length):
    return host.Steps(after=[step]).after({"spec": spec, "spec_length": length})["audio"]


def test_chunks_equal_the_whole_in_python():
    for step, spec, length, chunks in odd_heads(300):
        stream = host.Steps(after=[step]).stream(length=length)
        pieces = [*map(stream.push, chunks), stream.flush()]
        np.testing.assert_allclose(
            np.concatenate(pieces, -1), whole(step, spec, length), rtol=1e-6, atol=1e-9
        )


@pytest.mark.slow
def test_chunks_equal_pythons_whole_in_javascript(javascript):
    heads = list(odd_heads(150))
    results = javascript([([step], chunks, length) for step, _, length, chunks in heads])
    for (step, spec, length, _), pieces in zip(heads, results, strict=True):
        got = np.concatenate(list(pieces.values()), -1)
        np.testing.assert_allclose(got, whole(step, spec, length), rtol=1e-5, atol=1e-6)


def test_a_stream_gives_a_hop_for_each_frame_at_once():
    stream = host.Steps(after=[istft(16, 4, trim=[6, 6])]).stream()
    assert [stream.push(noise(1, 1, 18)).shape[1] for _ in range(6)] == [0, 0, 0, 4, 4, 4]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([], "no iSTFT"),
        ([istft(8, 2, then=["div", "wave", ["clip_max", "wave"]])], "cannot be streamed"),
        ([istft(8, 2, length="spec_length")], "give the waveform's length"),
        ([istft(8, 2), istft(8, 2, input="spec_1")], "name the output"),
    ],
)
def test_what_cannot_be_streamed_says_so(steps, cause):
    with pytest.raises(ValueError, match=cause):
        host.Steps(after=steps).stream()


@pytest.mark.slow
def test_javascript_matches_torch_at_any_n_fft(javascript):
    import torch

    sizes = [(4, 1), (20, 5), (97, 31), (1024, 256), (1280, 320), (3528, 882)]
    specs = [noise(2, 9, 2 * (n_fft // 2 + 1)) for n_fft, _ in sizes]
    results = javascript(
        [([istft(*size)], "after", {"spec": x}) for size, x in zip(sizes, specs, strict=True)]
    )
    for (n_fft, hop), spec, result in zip(sizes, specs, results, strict=True):
        magnitude, phase = torch.from_numpy(spec).double().mT.chunk(2, 1)
        window = torch.hamming_window(n_fft).double()
        expected = torch.istft(torch.polar(magnitude.exp().clamp(max=100), phase), n_fft, hop, window=window)
        assert snr(expected.numpy(), result["audio"]) > 120


NORMALIZE = {
    "step": "normalize",
    "input": "x",
    "center": True,
    "ddof": 0,
    "epsilon": 0.1,
    "epsilon_under_root": True,
}
BANDS = {"step": "normalize_bands", "input": "x", "axes": ["bands", "frames"], "lengths": None, "then": "x"}
BANDS |= {"frames_of_length": [-3, 2], "center": True, "deviation": None, "zero_padding": True}
ARGUMENTS = dict.fromkeys(formula.FUNCTIONS, ("x",)) | {"where": (["greater", "x", 9], "x", 2)}
BINARY = "add and div equal greater greater_equal max min mul or pow sub"
ARGUMENTS |= dict.fromkeys(BINARY.split(), ("x", 1.5)) | {"exp": (["neg", "x"],), "erf": (["log", "x"],)}
REDUCTIONS = [name for name in ARGUMENTS if name.startswith(("clip", "batch"))]
ARGUMENTS |= dict.fromkeys(["sin", "cos"], (["tanh", "x"],))
STEPS = [  # each reads `x`, which is float32 [2, 100], or the length `n`
    *(STFT | {"then": [name, *each]} for name, each in ARGUMENTS.items() if name not in REDUCTIONS),
    *(STFT | {"then": ["div", "x", [name, "x"]]} for name in REDUCTIONS),
    STFT
    | {
        "filters": abs(noise(5, 11)).tolist(),
        "power": 1,
        "length": 120,
        "drop_frames": 1,
        "pad_mode": "edge",
    },
    STFT
    | {
        "power": None,
        "pad_mode": "constant",
        "keep_input": True,
        "axes": ["batch", 1, "parts", "frames", "bands"],
    },
    STFT | {"step": "fbank", "n_fft": 32, "bins": 16, "remove_dc": True, "preemphasis": 0.97},
    *(CONDITION | {"before_start": each} for each in ("constant", "edge", "reflect", "drop")),
    CONDITION | {"time_axis": 0, "preemphasis": 0, "keep_input": True},
    CONDITION | {"remove_dc": False, "lengths": "n"},
    BANDS
    | {"axes": ["frames", "bands"], "center": False, "then": ["mul", "x", {"per_bin": list(range(100))}]},
    BANDS | {"deviation": {"ddof": 0, "epsilon": 0.1, "under_root": True}},
    BANDS | {"deviation": {"ddof": 1, "epsilon": 0.1, "under_root": False}, "lengths": "n"},
    *(FIR | {"pad_mode": each} for each in ("constant", "reflect", "edge")),
    FIR | {"taps": noise(2, 11).tolist(), "up": 4, "delay": -2, "extra": 20, "then": ["tanh", "wave"]},
    {"step": "pin", "input": "n", "value": [77], "shape": []},
    NORMALIZE | {"axes": [1]},
    NORMALIZE | {"axes": [0, 1], "center": False, "ddof": 1, "epsilon_under_root": False},
    NORMALIZE | {"axes": [0]},
    *({"step": "fit", "input": "x", "axis": a, "length": n} for a, n in ((1, 40), (1, 130), (0, 3))),
    *({"step": "cast", "types": {"x": kind}} for kind in ("float64", "int16", "int64")),
    *({"step": "rename", "names": {"x": name, "__proto__": "y"}} for name in HOSTILE),
]


def test_every_kind_has_an_example():
    assert {step["step"] for step in STEPS} | {"istft"} == KINDS.keys()


def test_an_empty_clip_is_padded_to_the_fixed_length():
    steps = host.Steps([STFT | {"length": 120}])
    [empty], [silent] = (steps.before({"x": np.zeros((2, size), np.float32)}).values() for size in (0, 120))
    assert empty.size and np.array_equal(empty, silent)


PINNED = {"step": "pin", "input": "mask", "value": [1, 1, 0, 0, 1, 0], "shape": [2, 1, 3]}
FITS_THE_PIN = [
    (np.array([[[1, 1, 0]], [[0, 1, 0]]]), True),
    (np.array([[[1, 1, 0]] * 4, [[0, 1, 0]] * 4]), True),
    (np.array([[[1, 1, 0], [0, 1, 0]], [[1, 1, 0], [0, 1, 0]]]), False),
    (np.array([[[1, 1, 0, 0]], [[0, 1, 0, 0]]]), False),
    (np.array([1]), False),
]


@pytest.mark.parametrize(("mask", "fits"), FITS_THE_PIN)
def test_a_pinned_input_may_be_repeated_but_not_rearranged(mask, fits):
    with nullcontext() if fits else pytest.raises(ValueError, match="another value of 'mask'"):
        assert host.Steps([PINNED]).before({"mask": mask}) == {}


@pytest.mark.slow
def test_javascript_takes_the_same_values_for_a_pinned_input():
    masks = [{"type": "int32", "dims": each.shape, "data": each.ravel().tolist()} for each, _ in FITS_THE_PIN]
    script = f"""
        const fits = (mask) => {{ try {{ return !!before({{ mask }}); }} catch {{ return false; }} }};
        console.log(JSON.stringify({json.dumps(masks)}.map(fits)));"""
    found = json.loads(node(standalone.source(document([PINNED]), "js") + script))
    assert found == [fits for _, fits in FITS_THE_PIN]


def test_the_steps_files_share_no_name():
    """In one standalone file, a second definition would silently replace the first."""
    every = document([{"step": kind} for kind in KINDS])
    for language, definition in (
        ("python", r"^(?:def |class )?(\w+)(?:\(|:| =)"),
        ("js", r"^(?:function|class|const) (\w+)"),
    ):
        names = re.findall(definition, standalone.source(every, language), re.MULTILINE)
        assert KINDS.keys() <= set(names) and len(names) == len(set(names))


@pytest.mark.slow
def test_every_other_step_and_function_matches_python(javascript, tmp_path):
    chains = [[step] for step in STEPS] + [
        [{"step": "cast", "types": {"x": k}} for k in ("float16", "float32")]
    ]
    feeds = {"x": noise(2, 100) * np.float32([[3], [1e-4]]), "n": np.array([77])}
    for chain, result in zip(chains, javascript([(each, "before", feeds) for each in chains]), strict=True):
        (tmp_path / "host.py").write_text(standalone.source(document(chain), "python"), encoding="utf-8")
        expected = host.Steps(chain).before(feeds)
        for got in (result, runpy.run_path(str(tmp_path / "host.py"))["before"](feeds)):
            assert [(n, x.dtype, x.shape) for n, x in got.items()] == [
                (n, x.dtype, x.shape) for n, x in expected.items()
            ]
            for name in got:
                np.testing.assert_allclose(
                    got[name], expected[name], rtol=2e-6, atol=1e-9, err_msg=str(chain)[-200:]
                )


@pytest.mark.slow
def test_the_python_file_stands_alone(cli):
    assert cli("apply", VOC, "--pass", "strip-istft", "-o", "voc.out.onnx").code == 0
    assert cli("host", "voc.out.meta.json", "--lang", "python", "--json").json["output"] == "voc_out_host.py"
    np.save("spec.npy", run("voc.out.onnx", mel=(mel := noise(2, 80, 21)))["spec"])
    script = """import sys; sys.modules["gsurg"] = None
import numpy as np, voc_out_host as host
spec, stream = np.load("spec.npy"), host.stream()
chunks = [stream.push(spec[:, :8]), stream.push(spec[:, 8:]), stream.flush()]
np.save("audio.npy", [host.after({"spec": spec})["audio"], np.concatenate(chunks, 1)])"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(snr(run(VOC, mel=mel)["audio"], each) > 110 for each in np.load("audio.npy"))

    assert cli("host", "voc.out.onnx", "-o", "page/host.js", "--json").json["lang"] == "js"
    assert "import " not in Path("page/host.js").read_text()
    for arguments, cause in (
        (["voc.out.onnx", "-o", "spec.npy"], "not written by"),
        (["spec.npy"], "damaged"),
    ):
        outcome = cli("host", *arguments)
        assert outcome.code == 2 and cause in outcome.err
    Path("voc.out.onnx").write_bytes(b"another")
    assert "stale" in cli("host", "voc.out.meta.json").err


@pytest.mark.slow
def test_a_step_that_is_added_as_the_docs_say_works_in_all_three_forms(tmp_path):
    page = (
        (Path(__file__).parents[2] / "docs/host.md").read_text("utf-8").partition("## Adding a host step")[2]
    )
    python, js, entry, _ = map(textwrap.dedent, re.findall(r"```\w+\n(.*?) *```", page, re.DOTALL))
    package = shutil.copytree(Path(host.__file__).parent, tmp_path / "gsurg/host")
    (tmp_path / "gsurg/__init__.py").touch()
    (package / "gain.py").write_text(python)
    (package / "js/gain.js").write_text(js)
    kinds = (package / "kinds.py").read_text()
    (package / "kinds.py").write_text(
        kinds.replace("KINDS = {", f"from gsurg.host import gain\nKINDS = {{{entry}")
    )
    meta = document([{"step": "gain", "input": "x", "output": "x", "factor": 0.5}]) | {
        "format": "gsurg.meta",
        "version": 1,
    }
    (tmp_path / "m.json").write_text(json.dumps(meta | {"model": {"file": "m", "bytes": 0, "sha256": ""}}))
    script = """import json, numpy as np
from gsurg.host import load, standalone
for language, suffix in standalone.SUFFIXES.items():
    open("alone" + suffix, "w").write(standalone.source(json.load(open("m.json")), language))
import alone
print(*(each.before({"x": np.array([4.0])})["x"][0] for each in (load("m.json"), alone)))"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split() == [b"2.0", b"2.0"]
    script = (
        'import {before} from "./alone.mjs"; console.log(`${before({x: {data: [4], dims: [1]}}).x.data}`)'
    )
    assert node(script, cwd=tmp_path) == "2\n"
