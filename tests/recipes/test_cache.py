"""The cache saves work, never changes a result, and survives whatever happens to it."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from gsurg import host
from gsurg.recipes import cache as caching
from gsurg.recipes.cache import Cache
from gsurg.surgery.storage import publish
from support.onnx_tools import VOC, model, noise, session, two_layers

VOCODER = f"""[jobs.voc]
model = '{VOC}'
passes = ["optimize", "strip-istft", "rename:spec=s", {{ name = "int4", block_size = 32 }}]
output = "dist/voc.onnx"
"""
SMALL = '[jobs.a]\nmodel = "in.onnx"\npasses = ["optimize", "fp16"]\noutput = "a.onnx"\n'


def rerun(outcome):
    """The stages that were not taken from the cache."""
    assert outcome.code == 0, outcome.err
    job = outcome.json["jobs"][-1]
    return (
        []
        if job["cached"]
        else [s["name"] for s in job["report"]["stages"] if not s["figures"].get("cached")]
    )


def contents(folder="dist"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.slow
def test_cached_stages_are_kept_with_their_samples(run):
    recipe = VOCODER + "keep_stages = true\n"
    rerun(run(recipe))
    first = contents("dist/voc.run/stages")
    shutil.rmtree("dist")
    assert rerun(run(recipe.replace("32", "16"))) == ["int4", "output"]
    second = contents("dist/voc.run/stages")
    assert second.keys() == first.keys() and second["01-optimize.onnx"] == first["01-optimize.onnx"]
    assert "00-input.sample-1.npz" in second


@pytest.mark.slow
def test_a_changed_last_pass_reruns_only_itself_and_gives_the_same_bytes(run):
    assert len(rerun(run(VOCODER))) == 6
    first = contents()
    assert rerun(run(None)) == []
    assert rerun(run(VOCODER.replace("32", "16"))) == ["int4", "output"]
    resumed = contents()
    assert len(rerun(run(None, "--no-cache"))) == 6 and contents() == resumed != first

    shutil.rmtree("dist")
    assert rerun(run(VOCODER)) == [] and contents() == first and Path("dist/voc.run/report.json").is_file()
    Path("dist/voc.onnx").write_bytes(b"spoilt")
    assert rerun(run(None)) == [] and contents() == first


@pytest.mark.slow
def test_an_unchanged_run_imports_no_graph_library(run):
    assert run(SMALL).code == 0
    script = (
        "import sys; from gsurg.cli import main; main(['run'], standalone_mode=False); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "Cached" in done.stdout and not {"onnx", "onnx_ir", "onnxruntime", "torch"} & set(
        done.stdout.split()
    )


@pytest.mark.slow
def test_a_resumed_run_draws_the_same_noise(run):
    text = """g (float[B,64] x) => (float[B,64] y) {
      dead = RandomNormalLike(x)  n = RandomNormalLike(x)  h = Add(x, n)  y = MatMul(h, a) }"""
    onnx.save(model(text, a=noise(64, 64)), "in.onnx")
    assert run(SMALL.replace(', "fp16"', "")).code == 0
    assert rerun(run(SMALL + "expect = { min_snr = 45 }")) == ["fp16", "output"]


@pytest.mark.slow
def test_new_weights_and_new_samples_are_noticed(run):
    def save(seed):
        source = two_layers()
        source.graph.initializer[0].raw_data = noise(64, 64, seed=seed).tobytes()
        Path("in.data").unlink(missing_ok=True)
        onnx.save(source, "in.onnx", save_as_external_data=True, location="in.data")

    recipe = '[jobs.a]\nmodel = "in.onnx"\ninputs = "samples"\noutput = "a.onnx"\nexternal_data = true\n'
    Path("samples").mkdir()
    np.save("samples/1.npy", x := noise(2, 64))
    for seed in (5, 6):
        save(seed)
        assert rerun(run(recipe)) == ["input", "output"]
    np.save("samples/2.npy", x)
    assert len(run(None).json["jobs"][0]["report"]["samples"]) == 2
    next(Path().glob("a.onnx.*.data")).unlink()
    assert rerun(run(None)) == []
    np.testing.assert_array_equal(session("a.onnx")({"x": x})["y"], session("in.onnx")({"x": x})["y"])


def test_a_sample_in_a_numbered_folder_is_noticed(tmp_path):
    cache, sample = Cache(tmp_path / "cache", 1), tmp_path / "samples/000/x.npy"
    sample.parent.mkdir(parents=True)
    digests = set()
    for seed in (0, 1, 0):
        np.save(sample, noise(4, seed=seed))
        digests.add(cache.digest(tmp_path / "samples"))
    assert len(digests) == 2


@pytest.mark.slow
def test_all_that_a_users_pass_reads_is_noticed(run, monkeypatch):
    Path("mine.py").write_text(
        "import os, helper\nfrom safetensors.numpy import load_file\n"
        "def tag(model):\n"
        "    parts = helper.WORD, open('word.txt').read(), os.getenv('WORD'), load_file('w.safetensors')['w'][0]\n"
        "    model.metadata_props['tag'] = ' '.join(map(str, parts))\n"
    )
    from safetensors.numpy import save_file

    edits = [
        lambda n: Path("helper.py").write_text(f"WORD = {n}"),
        lambda n: Path("word.txt").write_text(str(n)),
        lambda n: monkeypatch.setenv("WORD", str(n)),
        lambda n: save_file({"w": np.array([n])}, "w.safetensors"),
    ]
    for edit in edits:
        edit(0)
    assert run(SMALL.replace("fp16", "mine.py:tag")).code == 0 and rerun(run(None)) == []
    for count, edit in enumerate(edits, 1):
        edit(1)
        assert rerun(run(None)) == ["mine.py:tag", "output"]
        assert onnx.load("a.onnx").metadata_props[0].value.count("1") == count


@pytest.mark.slow
@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="there is no /dev/shm")
def test_a_file_in_shared_memory_is_noticed(run):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        word = Path(folder, "word.txt")
        Path("mine.py").write_text(
            f"def tag(model):\n    model.metadata_props['tag'] = open('{word}').read()\n"
        )
        for text in ("old", "new"):
            word.write_text(text)
            assert run(SMALL.replace("fp16", "mine.py:tag")).code == 0
            assert onnx.load("a.onnx").metadata_props[0].value == text


@pytest.mark.slow
def test_a_users_pass_that_edits_only_annotations_is_not_lost(run):
    Path("mine.py").write_text(
        "def tag(model):\n    for node in model.graph:\n        node.doc_string = 'mine'\n"
    )
    assert run(SMALL.replace("fp16", "mine.py:tag")).code == 0
    assert {node.doc_string for node in onnx.load("a.onnx").graph.node} == {"mine"}


@pytest.mark.slow
def test_a_computed_name_never_gives_a_stale_result(run, monkeypatch, tmp_path_factory):
    from safetensors.numpy import save_file

    def tag_after(source):
        Path("mine.py").write_text(f"{source}\ndef tag(model): model.metadata_props['tag'] = str(word())")
        outcome = run(SMALL.replace("fp16", "mine.py:tag"))
        return onnx.load("a.onnx").metadata_props[0].value, outcome.json["jobs"][0]["notes"]

    for word in "01":
        monkeypatch.setenv("MY_WORD", word)
        assert tag_after("from os import environ as e\ndef word(): return e['MY_' + 'WORD']") == (word, [])
    assert rerun(run(None)) == []

    far = tmp_path_factory.mktemp("far") / "weights"
    source = (
        f"from safetensors.numpy import load_file\nP = {str(far)!r}\ndef word(): return load_file(P)['w'][0]"
    )
    for word in "01":
        save_file({"w": np.array([int(word)])}, far)
        found, [note] = tag_after(source)
        assert found == word and "computes the path" in note


@pytest.mark.slow
def test_a_variable_that_no_code_names_changes_nothing(run, monkeypatch):
    Path("mine.py").write_text("import os\ndef tag(model): os.environ.get('WORD', '')")
    assert run(SMALL.replace("fp16", "mine.py:tag")).code == 0
    monkeypatch.setenv("OTHER", "1")
    assert rerun(run(None)) == []


@pytest.mark.long
@pytest.mark.slow
def test_an_export_is_cached_and_gives_the_same_bytes_again(run):
    Path("m.py").write_text(
        "import torch\ndef load():\n    torch.manual_seed(int(open('seed').read()))\n"
        "    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())\n"
    )
    Path("seed").write_text("0")
    recipe = '[jobs.a]\nexport = { model = "m.py:load", input = "x=f32[B,8]" }\noutput = "dist/a.pt2"\n'
    assert run(recipe).json["jobs"][0]["report"]["against_eager"] and rerun(run(None)) == []
    first = contents()
    assert run(None, "--no-cache").code == 0 and contents() == first and "a.pt2.samples.npz" in first
    Path("seed").write_text("1")
    assert rerun(run(None)) == ["input", "output"] and contents() != first


@pytest.mark.slow
def test_damaged_entries_cost_only_time(run):
    assert run(SMALL).code == 0
    first = Path("a.onnx").read_bytes()
    for spoils_manifests in (False, True):
        for file in Path("cache").glob("*/*/*"):
            if (file.name == "manifest") == spoils_manifests:
                file.write_bytes(file.read_bytes()[:-9] + b"000000000")
        Path("a.onnx").unlink()
        assert len(rerun(run(None))) == 4 and Path("a.onnx").read_bytes() == first
    assert rerun(run(None)) == []


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_a_note(run):
    Path("cache").write_text("a file in the way")
    outcome = run(SMALL)
    assert outcome.code == 0 and "not all was cached" in outcome.err


@pytest.mark.slow
def test_two_runs_at_once_and_a_killed_one(run):
    Path("slow.py").write_text(
        "import os, time\ndef wait(model):\n    if os.path.exists('hang'):\n"
        "        with open('pid', 'w') as file: file.write(str(os.getpid()))\n        time.sleep(100)\n"
    )
    Path("gsurg.toml").write_text(SMALL.replace('"fp16"', '"slow.py:wait", "fp16"'))
    Path("hang").touch()
    command = [sys.executable, "-m", "gsurg", "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as killed:
        while killed.poll() is None and not (Path("pid").exists() and Path("pid").read_text()):
            time.sleep(0.05)
        killed.kill()
        killed.communicate(timeout=50)  # the pipe closes only when the job's process is gone too
    Path("hang").unlink()
    both = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert all("cached" in each.communicate()[0].lower() and each.returncode == 0 for each in both)
    host.load("a.meta.json")
    assert rerun(run(None)) == [] and not [name for name in os.listdir() if name.startswith(".")]


def test_the_lock_on_an_output_admits_one_at_a_time(tmp_path):
    inside = []

    def visit(_):
        with publish.locked(tmp_path / "a.onnx"):
            inside.append(1)
            time.sleep(0.002)
            return len(inside) + inside.pop()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(visit, range(40))) == {2}
    assert not os.listdir(tmp_path)


def test_it_is_bounded_and_evicts_what_was_used_longest_ago(tmp_path, cli):
    cache, file = Cache(tmp_path / "cache", limit_mb=0.35), tmp_path / "file"
    file.write_bytes(bytes(100_000))
    a, b, c, d, huge = (cache.key(name) for name in "abcde")
    for age, key in enumerate((a, b, c)):
        cache.store(key, {"file": file}, None)
        os.utime(cache.find(key).folder, (age, age))
    assert cache.find(a)
    cache.store(d, {"file": file}, None)
    cache.store(huge, dict.fromkeys("wxyz", file), None)
    assert [bool(cache.find(key)) for key in (a, b, c, d, huge)] == [True, False, True, True, False]

    (tmp_path / "cache" / "mine.txt").touch()
    assert cli("run", "--clear-cache", "--cache-dir", "cache", "--json").json["cleared_bytes"] > 300_000
    assert [path.name for path in Path("cache").rglob("*") if path.is_file()] == ["mine.txt"]


def test_a_full_disk_leaves_no_half_entry(tmp_path, monkeypatch):
    def full(source, target):
        target.write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(caching, "_copy", full)
    cache = Cache(tmp_path, 1)
    cache.store(key := cache.key(1), {"file": VOC}, None)
    assert cache.find(key) is None and "No space" in cache.trouble and not list(tmp_path.glob("*/*"))


@pytest.mark.parametrize("folder", ["numpy-9.9.dist-info", "onnx-1.0.dist-info"])
def test_library_versions_are_part_of_every_key(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "_environment", caching._environment.__wrapped__)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    before = Cache(tmp_path, 1).key(1)
    (tmp_path / "site-packages" / folder).mkdir(parents=True)
    assert Cache(tmp_path, 1).key(1) != before
