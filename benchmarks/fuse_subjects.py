"""The models of fuse_models.py: where each comes from, what it competes with, and its inputs."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import peer_tools

import gsurg
from support import hub


def unchanged(source, target):
    shutil.copyfile(source, target)


def through(*passes):
    return lambda source, target: gsurg.apply(source, list(passes), target, verify=False)


@dataclass(frozen=True)
class Subject:
    source: Callable
    cases: Callable
    baseline: Callable = unchanged
    before: tuple = ()
    after: tuple = ()
    also_try: tuple = ()
    suffix: str = ".onnx"


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def smollm2(folder):
    from support.smollm2 import export

    path = folder.parent / "smollm2.onnx"
    return path if path.exists() else export(path)


def decoding():
    def feeds(new, past):
        visible = np.tri(new, past + new, past, bool)
        return {
            "inputs_embeds": noise(1, new, 576),
            "attention_mask": np.where(visible, 0, np.finfo(np.float32).min / 2).astype(np.float32)[
                None, None
            ],
            "position_ids": np.arange(past, past + new)[None],
        } | {f"past_{kind}_{layer}": noise(1, 3, past, 64) for kind in "kv" for layer in range(30)}

    return {"1 token on 256": feeds(1, 256), "1 token on 1,024": feeds(1, 1024), "128 tokens": feeds(128, 0)}


def onnxsim_and_quantizer(source, target):
    simplified = target.with_name("simplified.onnx")
    peer_tools.onnxsim_call(str(source), str(simplified))
    peer_tools.onnxruntime_int4(str(simplified), str(target))
    simplified.unlink()


def sentences():
    ids = {length: np.arange(1000, 1000 + length)[None] for length in (16, 128)}
    return {
        f"{length} tokens": {"input_ids": each, "attention_mask": each * 0 + 1, "token_type_ids": each * 0}
        for length, each in ids.items()
    }


def kokoro_phrase():
    """KOKORO_INPUTS may name an `.npz` with a phrase and a real voice. A made-up voice takes as long per sample."""
    import real_models

    return {"one phrase": real_models.kokoro(os.environ.get("KOKORO_INPUTS"))[1][0]}


def piper_phrase():
    import real_models

    return {"one phrase": real_models.piper()[1][1] | {"scales": np.array([0, 1, 0], np.float32)}}


def whisper(folder):
    import torch
    from transformers import WhisperModel

    encoder, path = WhisperModel.from_pretrained("openai/whisper-tiny").encoder.eval(), folder / "source.onnx"
    torch.onnx.export(
        encoder, (torch.zeros(1, 80, 3000),), path, input_names=["x"], dynamo=False, opset_version=18
    )
    return path


def oobleck_input(part):
    return 0.1 * noise(1, 2, 48_000) if part == "encoder" else noise(1, 64, 25)


def oobleck(part, folder, suffix=".onnx"):
    """The 48 kHz stereo configuration, with seeded weights."""
    import torch
    from diffusers import AutoencoderOobleck

    path = folder / f"source{suffix}"
    if not path.exists():
        torch.manual_seed(0)
        vae = AutoencoderOobleck(downsampling_ratios=[2, 4, 4, 6, 10], sampling_rate=48_000)
        module, example = getattr(vae, part).eval(), (torch.from_numpy(oobleck_input(part)),)
        for name, parameter in module.named_parameters():
            if name.endswith(("alpha", "beta")):  # they start as zeros, which would make each Snake trivial
                parameter.data.normal_(0, 0.3)
        if suffix == ".pt2":
            torch.export.save(torch.export.export(module, example), path)
        else:
            axes = {"x": {0: "batch", 2: "length"}}
            torch.onnx.export(module, example, path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return path


def one_second(part):
    return {"one second": {"x": oobleck_input(part)}}


SUBJECTS = {
    "smollm2-int4": Subject(smollm2, decoding, onnxsim_and_quantizer, ("optimize",), ("int4",)),
    "smollm2": Subject(smollm2, decoding, through("optimize")),
    "minilm": Subject(lambda _: hub.fetch("minilm"), sentences, also_try=("skip-layer-norm", "projections")),
    "whisper": Subject(whisper, lambda: {"30 seconds": {"x": noise(1, 80, 3000)}}),
    "kokoro": Subject(lambda _: hub.fetch("kokoro"), kokoro_phrase),
    "piper": Subject(lambda _: hub.fetch("piper"), piper_phrase),
}
for part in ("encoder", "decoder"):
    SUBJECTS[f"oobleck-{part}"] = Subject(partial(oobleck, part), partial(one_second, part))
# The encoder has no ConvTranspose, and so nothing to rewrite for ExecuTorch.
SUBJECTS["oobleck-decoder-pte"] = Subject(
    partial(oobleck, "decoder", suffix=".pt2"),
    partial(one_second, "decoder"),
    through("fold"),
    ("fold",),
    suffix=".pte",
)
