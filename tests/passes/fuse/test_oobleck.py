"""`fuse` on a real decoder's architecture, against eager torch."""

import io

import onnx
import pytest
import torch

import gsurg
from support.fusing import fuse
from support.onnx_tools import noise, session, snr

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def decoder():
    from diffusers import AutoencoderOobleck

    torch.manual_seed(0)
    sizes = {"encoder_hidden_size": 16, "decoder_channels": 16, "decoder_input_channels": 8}
    module = AutoencoderOobleck(downsampling_ratios=[2, 3], channel_multiples=[1, 8], **sizes).decoder.eval()
    for name, parameter in module.named_parameters():
        if name.endswith(("alpha", "beta")):
            parameter.data.normal_(0, 0.3)
    return module.requires_grad_(False)


def test_oobleck_on_onnxruntime_equals_torch(decoder):
    file, axes = io.BytesIO(), {"x": {0: "B", 2: "T"}}
    torch.onnx.export(
        decoder, (torch.zeros(1, 8, 9),), file, input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    fused = fuse(onnx.load_from_string(file.getvalue()))
    assert {"snake", "polyphase", "planar"} <= set(fused.rewrites)
    [found] = session(fused.model, optimize=True)({"x": noise(2, 8, 14)}).values()
    assert snr(decoder(torch.from_numpy(noise(2, 8, 14))).numpy(), found) > 100


def test_a_block_of_oobleck_on_executorch_equals_torch(decoder, tmp_path):
    from executorch.runtime import Runtime

    block = torch.nn.Sequential(decoder.block[1].snake1, decoder.block[1].conv_t1)
    length = {2: torch.export.Dim.DYNAMIC(min=4, max=40)}
    program = torch.export.export(block, (torch.zeros(1, 16, 9),), dynamic_shapes=(length,))
    stages = gsurg.apply(program, ["fuse"], tmp_path / "block.pte").report["stages"]
    assert next(stage for stage in stages if stage["name"] == "fuse")["figures"]["rewrites"] == {
        "polyphase": 1
    }
    loaded, x = Runtime.get().load_program(tmp_path / "block.pte"), torch.from_numpy(noise(1, 16, 14))
    assert snr(block(x).numpy(), loaded.load_method("forward").execute([x])[0].numpy()) > 100
