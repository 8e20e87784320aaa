"""Reading and writing models: nothing is lost, and bad files are named."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import gsurg
from gsurg import host
from gsurg.surgery.formats.onnx import write
from support.onnx_tools import VOC, model, noise, run, snr, two_layers

X = noise(3, 64)


def save_external(path, location="weights.bin"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(two_layers(), path, save_as_external_data=True, location=location, size_threshold=0)


def computes_two_layers(path):
    return np.array_equal(run(path, x=X)["y"], run(two_layers(), x=X)["y"])


def relocate(path, location):
    proto = onnx.load(path, load_external_data=False)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = location
    Path(path).write_bytes(proto.SerializeToString())


def test_everything_survives(cli):
    source = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18, "local" : 1], producer_name: "maker", model_version: 7,
         doc_string: "about", metadata_props: ["sample_rate": "24000"]>
        g (float[N,64] z, bool c, float[N,64] a) => (float[N,64] y2, float[N,64] y1) {
            y1 = If (c) <then_branch = t () => (float[N,64] p) { p = MatMul(z, inner) },
                         else_branch = e () => (float[N,64] q) { q = local.Twice(a) }>
            y2 = MatMul(a, outer)
        }
        <domain: "local", opset_import: ["" : 18]> Twice (u) => (w) { w = Add(u, u) }""")
    source.graph.initializer.append(onnx.numpy_helper.from_array(noise(64, 64), "outer"))
    source.graph.node[0].attribute[0].g.initializer.append(
        onnx.numpy_helper.from_array(noise(64, 64, seed=1), "inner")
    )
    source.graph.node[1].metadata_props.add(key="origin", value="here")
    onnx.save(source, "in.onnx")
    for flags in ([], ["--external-data"]):
        assert cli("apply", "in.onnx", "-o", "deep/er/out.onnx", *flags).code == 0
        result = onnx.load("deep/er/out.onnx")
        for field in (
            "metadata_props",
            "producer_name",
            "model_version",
            "doc_string",
            "opset_import",
            "ir_version",
        ):
            assert getattr(result, field) == getattr(source, field)
        assert (result.graph.input, result.graph.output) == (source.graph.input, source.graph.output)
        assert result.graph.node[1].metadata_props == source.graph.node[1].metadata_props
        assert [function.name for function in result.functions] == ["Twice"]
        for c in (True, False):
            feeds = {"z": X, "a": -X, "c": np.array(c)}
            np.testing.assert_equal(run("deep/er/out.onnx", **feeds), run(source, **feeds))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int4", "uint8", "bool", "float64"])
def test_weights_of_any_type_keep_their_bytes(dtype, cli):
    array = (
        np.random.default_rng(0)
        .integers(0, 7, 4097)
        .astype(ir.DataType["DOUBLE" if dtype == "float64" else dtype.upper()].numpy())
    )
    source = model("g (float[4097] x) => (float[4097] y) { f = Cast<to=1>(w)  y = Add(x, f) }", opset=21)
    source.graph.initializer.append(onnx.numpy_helper.from_array(array, "w"))
    onnx.save(source, "in.onnx")
    assert cli("apply", "in.onnx").code == 0
    assert onnx.load("in.out.onnx").graph.initializer[0].raw_data == source.graph.initializer[0].raw_data


def test_the_output_does_not_depend_on_the_inputs_data(cli, tmp_path):
    save_external("src/in.onnx")
    assert cli("apply", "src/in.onnx", "-o", "one/out.onnx").code == 0
    assert cli("apply", "src/in.onnx", "-o", "two/out.onnx", "--external-data").code == 0
    shutil.rmtree("src")
    assert sorted(os.listdir("one")) == ["out.meta.json", "out.onnx", "out.run"]
    assert len(list(Path("two").glob("*.data"))) == 1
    assert computes_two_layers("one/out.onnx") and computes_two_layers("two/out.onnx")


def test_a_model_too_large_for_one_file_gets_a_data_file(cli, monkeypatch):
    monkeypatch.setattr(write, "SINGLE_FILE_BYTES", 20_000)
    onnx.save(two_layers(), "in.onnx")
    assert cli("apply", "in.onnx").code == 0
    assert Path("in.out.onnx").stat().st_size < 2000 and computes_two_layers("in.out.onnx")


@pytest.mark.parametrize("flags", [[], ["--external-data"]])
def test_the_output_may_be_the_input(flags, cli):
    save_external("m.onnx")
    for _ in range(2):
        assert cli("apply", "m.onnx", "-o", "m.onnx", *flags).code == 0
        assert computes_two_layers("m.onnx")
    assert Path("weights.bin").exists()  # not ours to delete
    assert computes_two_layers(gsurg.apply("m.onnx", [], "m.onnx").model)


def test_replaced_data_files_are_removed(cli):
    for width in (32, 64):
        onnx.save(two_layers(width), "in.onnx")
        assert cli("apply", "in.onnx", "--external-data").code == 0
    assert len(list(Path().glob("*.data"))) == 1 and computes_two_layers("in.out.onnx")


def test_a_hub_cache(cli):
    save_external("staging/model.onnx", "model.onnx_data")
    Path("blobs").mkdir()
    Path("snapshots/main").mkdir(parents=True)
    for name, blob in (("model.onnx", "1f2e"), ("model.onnx_data", "9a8b")):
        Path("staging", name).rename(Path("blobs", blob))
        Path("snapshots/main", name).symlink_to(f"../../blobs/{blob}")
    os.link("blobs/9a8b", "hard-link")
    assert cli("apply", "snapshots/main/model.onnx", "-o", "out.onnx").code == 0
    assert computes_two_layers("out.onnx")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_onnx_text(encoding, cli):
    text = '# a café\r\n<ir_version: 10, opset_import: ["" : 18]>\r\ng (float[2] x) => (float[2] y) { y = Neg(x) }'
    Path("in.onnxtxt").write_bytes(text.encode(encoding))
    assert cli("apply", "in.onnxtxt").code == 0
    assert run("in.out.onnx", x=np.ones(2, np.float32))["y"].tolist() == [-1, -1]


def test_a_binary_model_with_the_suffix_of_text(cli):
    Path("in.onnxtxt").write_bytes(two_layers().SerializeToString())
    outcome = cli("apply", "in.onnxtxt")
    assert outcome.code == 2 and "give it the suffix .onnx" in outcome.err


def test_int32_indices_are_repaired(cli):
    onnx.save(
        model(
            "g (float[4] x) => (float[4] y) { i = Cast<to=6>(at)  y = ScatterND(x, i, v) }", at=[[2]], v=[9.0]
        ),
        "in.onnx",
    )
    outcome = cli("apply", "in.onnx")
    assert outcome.code == 0 and "repaired" in outcome.out
    assert run("in.out.onnx", x=np.zeros(4, np.float32))["y"].tolist() == [0, 0, 9, 0]


def test_unsorted_nodes_and_sparse_weights(cli):
    source = model("g (float[4] x) => (float[4] y) { y = Neg(t)  t = Add(x, w) }")
    values, indices = (
        onnx.numpy_helper.from_array(np.float32([5]), "w"),
        onnx.numpy_helper.from_array(np.int64([1])),
    )
    source.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    onnx.save(source, "in.onnx")
    assert cli("apply", "in.onnx").code == 0
    assert run("in.out.onnx", x=np.zeros(4, np.float32))["y"].tolist() == [0, -5, 0, 0]


BAD_FILES = {
    "is empty": b"",
    "is truncated": VOC.read_bytes()[:200_000],
    "not an ONNX model": b"just some words that someone saved",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "zip archive": b"PK\x03\x04" + bytes(30),
    "web page": b"<!DOCTYPE html><html></html>",
    "holds no graph": onnx.numpy_helper.from_array(np.zeros(3)).SerializeToString(),
    "nothing computes 'ghost'": model(
        "g (float[1] x) => (float[1] y) { y = Add(x, ghost) }"
    ).SerializeToString(),
    "has a cycle": model("g (float[1] x) => (float[1] y) { t = Add(x, y)  y = Neg(t) }").SerializeToString(),
}


@pytest.mark.parametrize("command", ["apply", "info"])
@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_models_exit_2(cause, command, cli):
    Path("bad.onnx").write_bytes(BAD_FILES[cause])
    outcome = cli(command, "bad.onnx")
    assert outcome.code == 2 and "bad.onnx" in outcome.err and cause in outcome.err
    assert os.listdir() == ["bad.onnx"]


def link_out(_):
    Path("m/weights.bin").rename("outside.bin")
    Path("m/weights.bin").symlink_to("../outside.bin")


BAD_DATA = {
    "does not exist": lambda _: Path("m/weights.bin").unlink(),
    "too short": lambda _: os.truncate("m/weights.bin", 20_000),
    "absolute path": lambda folder: relocate("m/in.onnx", str(folder / "m" / "weights.bin")),
    "climbs out": lambda _: relocate("m/in.onnx", "../m/weights.bin"),
    "leads out": link_out,
}


@pytest.mark.parametrize("cause", BAD_DATA)
def test_bad_data_files_exit_2(cause, cli, tmp_path):
    save_external("m/in.onnx")
    BAD_DATA[cause](tmp_path)
    outcome = cli("apply", "m/in.onnx")
    assert outcome.code == 2 and "weights.bin" in outcome.err and cause in outcome.err


def test_files_that_are_not_ours_are_not_replaced(cli):
    onnx.save(two_layers(), "in.onnx")
    Path("out.meta.json").write_text('{"mine": true}')
    assert "not written by gsurg" in cli("apply", "in.onnx", "-o", "out.onnx").err
    Path("notes/stages").mkdir(parents=True)
    assert "did not write" in cli("apply", "in.onnx", "--run-dir", "notes").err
    assert json.loads(Path("out.meta.json").read_text()) == {"mine": True} and Path("notes/stages").exists()


@pytest.mark.slow
def test_host_steps_survive_later_runs_and_stale_ones_are_noticed(cli):
    assert cli("apply", VOC, "--pass", "strip-istft", "-o", "a.onnx").code == 0
    assert cli("apply", "a.onnx", "-o", "b.onnx").code == 0
    mel = noise(1, 80, 9)
    assert (
        snr(run(VOC, mel=mel)["audio"], host.load("b.meta.json").after(run("b.onnx", mel=mel))["audio"]) > 100
    )

    onnx.save(two_layers(), "a.onnx")
    with pytest.raises(host.MetaError, match="stale"):
        host.load("a.meta.json")
    outcome = cli("apply", "a.onnx", "-o", "c.onnx")
    assert outcome.code == 0 and "a.meta.json is stale" in outcome.out
    assert json.loads(Path("c.meta.json").read_text())["host"] == {"before": [], "after": []}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda t: t[:90], "damaged"), (lambda t: t.replace('"version": 1', '"version": 99'), "newer gsurg")],
)
def test_a_meta_file_that_cannot_be_read_stops_the_run(damage, cause, cli):
    assert cli("apply", VOC, "--pass", "strip-istft", "-o", "a.onnx").code == 0
    Path("a.meta.json").write_text(damage(Path("a.meta.json").read_text()))
    outcome = cli("apply", "a.onnx")
    assert outcome.code == 2 and cause in outcome.err


KILLER = textwrap.dedent("""
    import os, sys, gsurg
    real, left = os.replace, int(sys.argv[1])
    def replace(*arguments):
        global left
        left -= 1
        if left < 0:
            os._exit(9)
        real(*arguments)
    os.replace = replace
    def rescale(model):
        weight = next(value for value in model.graph.initializers.values() if value.const_value.size > 999)
        weight.const_value = __import__("onnx_ir").tensor(weight.const_value.numpy() * 1.0000001)
    gsurg.apply("m.onnx", [rescale], "m.onnx", verify=False, external_data=True)
""")


@pytest.mark.slow
def test_a_kill_at_each_rename_leaves_a_whole_model_and_its_host_steps(cli):
    mel = noise(1, 80, 9)
    for renames in range(5):
        assert (
            cli("apply", VOC, "--pass", "strip-istft", "-o", "m.onnx", "--external-data", "--no-verify").code
            == 0
        )
        assert subprocess.run([sys.executable, "-c", KILLER, str(renames)], check=False).returncode == 9
        assert cli("apply", "m.onnx", "-o", "next.onnx", "--no-verify").code == 0
        audio = host.load("next.meta.json").after(run("m.onnx", mel=mel))["audio"]
        assert snr(run(VOC, mel=mel)["audio"], audio) > 100
        assert not list(Path().glob(".gsurg-tmp-*"))


def test_a_full_disk_leaves_the_old_output(cli, monkeypatch):
    onnx.save(two_layers(), "in.onnx")
    assert cli("apply", "in.onnx").code == 0
    before = Path("in.out.onnx").read_bytes(), Path("in.out.meta.json").read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(write, "chunks", full)
    outcome = cli("apply", "in.onnx", "--no-verify")
    assert outcome.code == 2 and "No space left" in outcome.err
    assert (Path("in.out.onnx").read_bytes(), Path("in.out.meta.json").read_bytes()) == before


def test_a_renamed_output_keeps_its_data_file(tmp_path):
    output, other = (
        tmp_path / "m.onnx",
        model("g (float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=X.T @ X),
    )
    gsurg.apply(two_layers(), [], output=output, external_data=True, verify=False)
    output.rename(tmp_path / "earlier.onnx")
    gsurg.apply(other, [], output=output, external_data=True, verify=False)
    assert computes_two_layers(tmp_path / "earlier.onnx")
