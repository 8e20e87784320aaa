"""The user's inputs are read right, or refused."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import soundfile

import gsurg
from gsurg.surgery.graph.ports import Port
from gsurg.surgery.samples.calibration import save_inputs
from gsurg.surgery.samples.feeding import Taker
from gsurg.surgery.samples.given import read_samples
from gsurg.surgery.samples.pins import read_pins
from gsurg.surgery.samples.settings import SampleSettings
from support.onnx_tools import model, noise

PCM = np.random.default_rng(0).integers(-30000, 30000, (24000, 4), dtype=np.int16)
CLIP = PCM.astype(np.float32) / 32768
LEFT, STEREO, MIX = CLIP[:, 0], CLIP[:, :2], CLIP[:, :2].mean(1)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def port(shape, kind="float32", name="x"):
    dims = [int(dim) if dim.isdigit() else None if dim == "?" else dim for dim in shape.split(",")]
    return Port(name, kind, tuple(dims))


def read(inputs, *ports, stated_rate=16000, **settings):
    notes = []
    given = SampleSettings.of({"inputs": inputs, **settings})
    return [
        each.feeds
        for each in read_samples(given, Taker(ports or [port("B,T")], rate=stated_rate), notes).samples
    ], notes


@pytest.mark.parametrize(
    ("shape", "channels", "expected"),
    [
        ("T", 2, MIX),
        ("?", 1, LEFT),
        ("B,T", 2, MIX[None]),
        ("?,?", 2, MIX[None]),
        ("N,L", 1, LEFT[None]),
        ("T,B", 1, LEFT[:, None]),
        ("T,1", 2, MIX[:, None]),
        ("T,2", 2, STEREO),
        ("2,T", 2, STEREO.T),
        ("2,T", 1, np.stack([LEFT, LEFT])),
        ("4,T", 4, CLIP.T),
        ("4,T", 2, np.stack([MIX] * 4)),
        ("B,T,1", 1, LEFT[None, :, None]),
        ("B,T,2", 2, STEREO[None]),
        ("?,?,2", 2, STEREO[None]),
        ("B,T,2", 1, np.stack([LEFT, LEFT], 1)[None]),
        ("B,T,4", 4, CLIP[None]),
        ("B,T,channels", 1, LEFT[None, :, None]),
        ("B,2,T", 2, STEREO.T[None]),
        ("3,2,T", 2, np.stack([STEREO.T] * 3)),
        ("B,C,T", 2, MIX[None, None]),
        ("?,?,?", 1, LEFT[None, None]),
        ("batch_size,num_channels,num_samples", 1, LEFT[None, None]),
        ("1,1,1,T", 2, MIX[None, None, None]),
        ("1,1,T,1", 1, LEFT[None, None, :, None]),
        ("B,512", 1, LEFT[None, :512]),
        ("?,?,16000", 1, LEFT[None, None, :16000]),
        ("1,16000,2", 2, STEREO[None, :16000]),
        ("B,1,32000", 1, np.pad(LEFT, (0, 8000))[None, None]),
    ],
)
def test_a_waveform_gets_the_clip_channel_by_channel(shape, channels, expected):
    soundfile.write("a.wav", PCM[:, :channels], 16000)
    [feeds], _ = read("a.wav", port(shape))
    np.testing.assert_array_equal(feeds["x"], expected, strict=True)


@pytest.mark.parametrize(
    "wanted",
    [
        *map(port, ["B,T,80", "1,T,512", "?,?,80", "?,?,768", "B,80,T", "80,T", "T,80", "T,768", "B,80"]),
        *map(port, ["B,1", "1,80,3000", "B,T,F", "B,T,X", "B,T,4", "B,257,T,2", "B,?,?,2", "B,1,?,T"]),
        port("batch_size,feature_size,encoder_sequence_length"),
        port("B,T", "int64"),
    ],
    ids=str,
)
def test_audio_is_no_features_and_no_tokens(wanted):
    soundfile.write("a.wav", PCM[:, :2], 16000)
    with pytest.raises(gsurg.InputError, match=r"a\.wav is audio.*no waveform"):
        read("a.wav", wanted)


def test_an_int16_input_gets_the_files_own_numbers():
    soundfile.write("a.wav", PCM[:, :2], 16000)
    [feeds], notes = read("a.wav", port("1,1,T", "int16"), channel=1)
    np.testing.assert_array_equal(feeds["x"], PCM[None, None, :, 1], strict=True)
    assert not notes


@pytest.mark.parametrize(
    ("file_rate", "stated_rate", "flag", "cause"),
    [
        (16000, None, 16, "--sample-rate says 16 Hz"),
        (16000, None, 1_600_000, "--sample-rate says 1600000 Hz"),
        (16000, None, 0, "--sample-rate says 0 Hz"),
        (16000, 24, None, "metadata says 24 Hz"),
        (16, 16000, None, "a.wav says 16 Hz"),
    ],
)
def test_an_implausible_rate_is_refused(file_rate, stated_rate, flag, cause):
    soundfile.write("a.wav", LEFT, file_rate)
    with pytest.raises(gsurg.InputError, match=f"{cause}, which is an implausible"):
        read("a.wav", stated_rate=stated_rate, sample_rate=flag)


@pytest.mark.parametrize(
    ("stated_rate", "flag", "warning"),
    [
        (16000, 8000, "8000 contradicts the model's metadata, which says 16000 Hz"),
        (None, 1600, "1600 Hz, which is an unusual"),
        (8000, 8000, None),
    ],
)
def test_a_doubtful_rate_is_named_and_the_flag_decides(stated_rate, flag, warning):
    soundfile.write("a.wav", LEFT, 16000)
    [feeds], notes = read("a.wav", stated_rate=stated_rate, sample_rate=flag)
    assert feeds["x"].shape == (1, 1.5 * flag) and notes[-1] == f"a.wav: resampled from 16000 to {flag} Hz"
    assert [warning in note for note in notes[:-1]] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.wav", {}),
        ("a.wav", {"subtype": "FLOAT"}),
        ("a.wav", {"subtype": "PCM_U8"}),
        ("a.wav", {"endian": "BIG"}),
        ("a.wav", {"format": "RF64"}),
        ("a.wav", {"format": "W64"}),
        ("a.aiff", {}),
        ("a.ogg", {}),
        ("a.ogg", {"subtype": "OPUS"}),
        ("a.mp3", {}),
    ],
)
def test_a_truncated_file_is_named_and_a_whole_one_is_not(name, form):
    soundfile.write(name, CLIP.ravel()[1:] / 4, 16000, **form)
    [whole], notes = read(name)
    assert whole["x"].shape == (1, 95999) and not notes
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])
    [part], [note] = read(name)
    assert note.startswith(f"WARNING: {name}: truncated")
    np.testing.assert_array_equal(part["x"][:, :20000], whole["x"][:, :20000])


@pytest.mark.parametrize("name", ["a.flac", "a.npy", "a.npz"])
def test_a_truncated_file_that_cannot_be_decoded_is_refused(name):
    soundfile.write("a.flac", LEFT, 16000)
    np.save("a.npy", LEFT[None])
    np.savez("a.npz", x=LEFT[None])
    Path(name).write_bytes(Path(name).read_bytes()[:20000])
    with pytest.raises(gsurg.InputError, match=f"{name} .*truncated"):
        read(name)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000])
def test_a_wav_that_was_written_to_a_pipe_is_whole(size):
    soundfile.write("a.wav", PCM[:, 0], 16000)
    data = bytearray(Path("a.wav").read_bytes())
    data[4:8] = data[40:44] = size.to_bytes(4, "little")
    Path("a.wav").write_bytes(data)
    [feeds], notes = read("a.wav")
    assert np.array_equal(feeds["x"][0], LEFT) and not notes


@pytest.mark.parametrize(
    "command", ["apply m.onnx", "diff m.onnx m.onnx", "inspect m.onnx", "check m.onnx --target web"]
)
def test_each_command_names_all_that_a_folder_holds_and_it_skips(command, cli):
    onnx.save(model("g (float[B,T] x) => (float[B,T] y) { y = Relu(x) }"), "m.onnx")
    Path("clips/more").mkdir(parents=True)
    soundfile.write("clips/a.wav", LEFT, 16000)
    skipped = [".b.wav", *(f"{n}.m4a" for n in range(5)), "{}.txt"]
    for name in skipped:
        Path("clips", name).touch()
    for form in ([], ["--json"]):
        outcome = cli(*command.split(), "--inputs", "clips", "--sample-rate", 16000, *form)
        assert outcome.code == 0 and "WARNING: skipped" in outcome.out
        assert all(name in outcome.out for name in (*skipped, "more"))


@pytest.mark.slow
def test_bench_says_how_it_read_its_input(cli):
    onnx.save(model("g (float[B,512] x) => (float[B,512] y) { y = Relu(x) }"), "m.onnx")
    soundfile.write("a.wav", LEFT, 16000)
    outcome = cli("bench", "m.onnx", "--inputs", "a.wav", "--sample-rate", 16000, "--runs", 1, "--json")
    [note] = outcome.json["models"][0]["notes"]
    assert "cut to the 512 samples" in note and note in outcome.err


@pytest.mark.parametrize(
    "names",
    [
        ["x"],
        ["past.0"],
        ["x", "past.0", "past.1"],
        ["/enc/Add_output_0", "input:0", "..", "größe"],
        ["a.b", "a/b", "a_b", "a%2Eb"],
        ["X", "x"],
    ],
    ids=str,
)
def test_saved_inputs_read_back_whatever_their_names(names):
    samples = [{name: noise(2, seed=10 * n + i) for i, name in enumerate(names)} for n in range(3)]
    save_inputs(Path("saved"), samples)
    assert len({str(file).lower() for file in Path("saved").rglob("*.npy")}) == 3 * len(names)
    found, notes = read("saved", *(port("2", name=name) for name in names))
    np.testing.assert_equal(found, samples)
    assert not notes


def test_saved_inputs_keep_their_types():
    sample = {"h": noise(2).astype(ml_dtypes.bfloat16), "s": np.array(["a", "é"], object), "n": np.array(3)}
    save_inputs(Path("saved"), [sample])
    ports = port("2", "bfloat16", "h"), port("2", "string", "s"), Port("n", "int64", ())
    [feeds], _ = read("saved", *ports)
    assert {name: x.tolist() for name, x in feeds.items()} == {name: x.tolist() for name, x in sample.items()}


def test_a_file_may_have_the_inputs_name_or_its_plain_form_but_never_fits_two():
    Path("saved/000").mkdir(parents=True)
    np.save("saved/000/past_0.npy", first := noise(2, seed=1))
    np.save("saved/000/past.1.npy", second := noise(2, seed=2))
    ports = [port("2", name=name) for name in ("past.0", "past.1")]
    np.testing.assert_equal(read("saved", *ports)[0], [{"past.0": first, "past.1": second}])
    with pytest.raises(gsurg.InputError, match="no input 'past_0'"):
        read("saved", *ports, port("2", name="past/0"))
    np.save("saved/000/past.0.npy", second)
    with pytest.raises(gsurg.InputError, match="both for the input"):
        read("saved", *ports)


def test_plain_numbers_and_lists_take_the_inputs_type_and_must_fit_its_shape():
    ports = port("B,2"), Port("gain", "float32", ())
    [feeds], _ = read({"x": [[1, 2]], "gain": 0.5}, *ports)
    assert feeds["x"].dtype == feeds["gain"].dtype == np.float32
    with pytest.raises(gsurg.InputError, match="has the shape"):
        read({"x": [[1, 2, 3]], "gain": 0.5}, *ports)
    for unfit in ([[1], [2, 3]], [[0.5, 1]]):
        with pytest.raises(gsurg.InputError, match="cannot become an array of int64"):
            read({"x": unfit}, port("B,2", "int64"))


def test_a_torch_tensor_may_need_a_gradient():
    import torch

    [feeds], _ = read({"x": torch.ones(1, 2, requires_grad=True)})
    assert feeds["x"].tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("text", "kind", "expected"),
    [
        (".5", "float32", [0.5]),
        ("[1., +2, -inf]", "float32", [1, 2, -np.inf]),
        ("True,False", "bool", [True, False]),
        (str(2**53 + 1), "int64", [2**53 + 1]),
    ],
)
def test_a_set_value_is_spelled_as_in_python(text, kind, expected):
    assert read_pins({"x": text}, [port("N", kind)], "--set ")["x"].tolist() == expected


@pytest.mark.parametrize("value", ["one", "1 2", "1e40", np.array([1j])])
def test_a_set_value_that_would_change_is_refused(value):
    with pytest.raises(gsurg.InputError, match="does not fit"):
        read_pins({"x": value}, [port("N")], "--set ")


def test_one_text_stands_for_a_list_of_one():
    settings = SampleSettings.of({"dims": "T=8..100", "set": "sr=8000"})
    assert (settings.dims, settings.set) == ({"T": (8, 100)}, {"sr": "8000"})
