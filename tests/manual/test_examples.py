"""The five example recipes, small. Their files are run here as a user would run them, against the torch models."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
import soxr
import torch
from transformers import audio_utils

from gsurg import host
from support import hub, smollm2
from support.onnx_tools import noise, run, snr
from support.torch_tools import runner

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(cli, monkeypatch):
    """Runs a copy of the example, and gives its model and each job's report."""

    def invoke(name, *flags, small=True):
        monkeypatch.setenv("SMALL", "1" if small else "")
        shutil.copytree(EXAMPLES / name, ".", ignore=shutil.ignore_patterns("dist"), dirs_exist_ok=True)
        if Path("samples.py").exists():  # in this process, which has imported transformers already
            monkeypatch.syspath_prepend(Path.cwd())
            monkeypatch.delitem(sys.modules, "models", raising=False)  # another test's
            runpy.run_path("samples.py", run_name="__main__")
            del sys.modules["models"]
        # The cache is a fresh one, through which the jobs share their export.
        outcome = cli("run", "--cache-dir", "cache", *flags)
        assert outcome.code == 0, outcome.out
        jobs = json.loads(Path("dist/report.json").read_text())["jobs"]
        assert all(check["status"] == "passed" for job in jobs for check in job["checks"])
        return runpy.run_path("models.py")["load"]().eval().requires_grad_(False), {
            j["name"]: j for j in jobs
        }

    return invoke


def meta(name):
    return json.loads(Path(f"dist/{name}.meta.json").read_text())


@pytest.mark.long
def test_speaker_encoder(example):
    model, _ = example("speaker_encoder")
    mel = noise(1, 400, 128)
    fitted = torch.from_numpy(host.load("dist/speaker.pte.meta.json").before({"mel": mel})["mel"])
    expected = model.input_embed.spk_encoder(torch.from_numpy(np.pad(mel, ((0, 0), (0, 69), (0, 0)))))
    assert (
        snr(expected, runner(Path("dist/speaker.pte"))(fitted)[0]) > 80 and Path("dist/speaker.pt2").exists()
    )


@pytest.mark.long
def test_vae_encoder(example):
    model, _ = example("vae_encoder")
    audio = noise(3, 2, 5 * 1920) / 4
    mean = model.encode(torch.from_numpy(audio)).latent_dist.mean.numpy()
    onnx.checker.check_model("dist/encoder.onnx", full_check=True)
    assert (
        mean.shape == (3, 64, 5) and abs(mean - run("dist/encoder.onnx", audio=audio)["latents"]).max() < 1e-4
    )
    assert snr(mean, run("dist/encoder.fp16.onnx", audio=audio)["latents"]) > 40


def stage(job, name):
    return next(each for each in job["report"]["stages"] if each["name"] == name)


def check_calibrated_and_run_in_chromium(jobs, *graphs):
    packed = stage(jobs["lm-int4"], "int4")["figures"]
    assert packed["calibrated_matrices"] == packed["matrices"] > 0 and packed["calibration_samples"] == 14
    for name in graphs:
        runs = stage(jobs[f"{name}-browser"], "output")["figures"]["target"]["runs"]
        assert len(runs) == 2 and all("Chromium" in each["runtime"] and each["snr"] > 20 for each in runs)
        assert (
            Path(f"dist/browser/{name}.int4.onnx").read_bytes() == Path(f"dist/{name}.int4.onnx").read_bytes()
        )


def test_browser_tts(example):
    # Chromium takes a while for each graph, so the other two are left to the long test.
    model, jobs = example("browser_tts", "--only", "*-int4", "--only", "lm-browser")
    model, embeds, latent = model.float(), noise(1, 5, 64), noise(2, 9, 64)
    mask = np.triu(np.full((1, 1, 5, 5), np.finfo(np.float32).min / 2, np.float32), 1)

    def step(start, end, keys, values):
        feeds = {"inputs_embeds": embeds[:, start:end], "attention_mask": mask[:, :, start:end, :end]}
        return run(
            "dist/lm.onnx", **feeds, position_ids=np.arange(start, end)[None], past_k_0=keys, past_v_0=values
        )

    prefill = step(0, 4, *[noise(1, 2, 0, 16)] * 2)
    hidden = np.concatenate(
        [prefill["hidden"], step(4, 5, prefill["out_k_0"], prefill["out_v_0"])["hidden"]], 1
    )
    assert snr(model.lm.model(inputs_embeds=torch.from_numpy(embeds))[0], hidden) > 100

    audio = host.load("dist/voc.meta.json").after(run("dist/voc.onnx", latent=latent))["audio"]
    assert (
        snr(model.codec.head(model.codec.backbone(torch.from_numpy(latent).mT, torch.tensor([0]))), audio)
        > 90
    )
    facts = [
        meta("voc.int4")[key] for key in ("n_fft", "hop_length", "padding", "spec_bins", "frames_per_latent")
    ]
    assert facts == [320, 80, "same", 322, 1]
    for name in ("lm", "aggregator", "voc"):
        packed = onnx.load(f"dist/{name}.int4.onnx", load_external_data=False)
        node = next(node for node in packed.graph.node if node.op_type == "MatMulNBits")
        settings = {each.name: each.i for each in node.attribute}
        assert settings.items() >= {"bits": 4, "block_size": 32, "accuracy_level": 4}.items()
        assert jobs[name]["report"]["against_eager"] and jobs[f"{name}-int4"]["bytes"] < jobs[name]["bytes"]
        assert packed.opset_import[0].version == 20 and not list(Path("dist").glob("*.data"))
    check_calibrated_and_run_in_chromium(jobs, "lm")

    # The samples are those of real use: the decode step goes on where the prefill ends.
    decode = dict(np.load("dist/prompt/decode.npz"))
    cache = run("dist/lm.onnx", **np.load("dist/prompt/prefill.npz"))["out_k_0"]
    assert snr(cache, decode["past_k_0"]) > 100 and decode["position_ids"].tolist() == [[cache.shape[2]]]


@pytest.mark.long
@pytest.mark.hub
def test_browser_tts_meets_its_limit_only_when_calibrated(example, cli):
    hub.download(smollm2.REPOSITORY, "model.safetensors")
    jobs = example("browser_tts", small=False)[1]
    check_calibrated_and_run_in_chromium(jobs, "lm", "aggregator", "voc")
    recipe = Path("gsurg.toml")
    recipe.write_text(recipe.read_text().replace('["int4"]', '["int4:method=search"]', 1))
    outcome = cli("run", "--only", "lm-int4", "--cache-dir", "cache", "--json")
    job = next(each for each in outcome.json["jobs"] if each["name"] == "lm-int4")
    assert [check["name"] for check in job["checks"] if check["status"] == "failed"] == ["min_snr"]


def test_feature_extractor(example):
    model, _ = example("feature_extractor")
    speech, rate = soundfile.read("speech.wav", dtype="float32")
    waveform = torch.from_numpy(soxr.resample(speech[:, 0], rate, 16000)[None, :64000])
    normalised = torch.nn.functional.layer_norm(waveform, [64000])
    assert snr(normalised, calibration := np.load("dist/calibration/000.npy")) > 100
    assert (
        snr(model.feature_extractor(normalised), run("dist/front.onnx", waveform=calibration)["features"])
        > 90
    )
    assert meta("front")["inputs"] == [{"name": "waveform", "shape": [1, 64000], "type": "float32"}]
    assert meta("front")["host"]["before"][0]["epsilon"] == pytest.approx(1e-5)


@pytest.mark.long
def test_captioning_encoder(example):
    encoder = example("captioning_encoder")[0].model.encoder
    audio = noise(2, 21_000) * np.float32([[0.3], [0.003]])
    filters, window = audio_utils.mel_filter_bank(257, 64, 0, 8000, 16000), audio_utils.window_function(512)
    mel = [
        audio_utils.spectrogram(x, window, 512, 160, power=2, mel_filters=filters, log_mel="dB", db_range=120)
        for x in audio
    ]
    features = encoder.backbone(torch.from_numpy(np.stack(mel))[:, None]).last_hidden_state
    expected = encoder.projection(features.mean(2).mean(2))[:, None]
    assert snr(expected, run("dist/encoder.onnx", audio=audio)["embedding"]) > 70
    assert snr(*expected.numpy()) < 40  # the two clips differ, so the audio does reach the output
