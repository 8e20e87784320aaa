"""`to-edge` and `to-pte`, run in ExecuTorch."""

import json

import pytest
import torch
from torch import nn

import gsurg
from gsurg.surgery.runtimes.executorch import PteSession
from support.front_ends import Tagger
from support.torch_tools import (
    Lambda,
    convolution,
    exported,
    noise,
    program_of,
    runner,
    saved,
    snr,
    stage,
)

pytestmark = pytest.mark.slow


def test_a_pte_is_planned_and_run_for_its_whole_range(cli, tmp_path):
    module = convolution(padding=1, padding_mode="circular")
    path = saved(program_of(module, noise(1, 4, 20), axis=-1), tmp_path / "m.pt2")
    refused = cli("apply", path, "-o", "m.pte")
    assert refused.code == 2
    assert "--dim T=8..1000" in refused.err

    report = cli("apply", path, "-o", "m.pte", "--dim", "T=8..30000", "--json").json
    assert [each["name"] for each in report["stages"]] == ["input", "to-edge", "to-pte", "output"]
    assert {"noise, T=8", "tone, T=491", "noise, T=30000"} <= set(report["samples"])
    figures = report["stages"][2]["figures"]
    assert figures["partitions"] >= 1
    assert "convolution" not in figures["undelegated"]
    assert snr(module(x := noise(1, 4, 30000)), runner(tmp_path / "m.pte")(x)[0]) > 100
    assert json.loads((tmp_path / "m.pte.meta.json").read_text())["dims"] == {"T": [8, 30000]}
    assert cli("info", "m.pte", "--json").json["inputs"][0]["shape"] == [1, 4, "T"]


def test_a_pte_with_a_dynamic_batch_and_length(tmp_path):
    layers = nn.Sequential(convolution(padding="same"), nn.ConvTranspose1d(6, 2, 4, stride=2))
    module = Lambda(lambda m, x: m.layers(x)[..., None].relu(), layers=layers)
    raw = gsurg.export(module, "x=f32[B=1..3,4,2*T]", dims={"T": (4, 40)}).model
    result = gsurg.apply(raw, [], tmp_path / "m.pte")
    assert "convolution" not in stage(result, "to-pte")["figures"]["undelegated"]
    assert snr(module(x := noise(3, 4, 80)), runner(tmp_path / "m.pte")(x)[0]) > 100


def test_an_undelegated_convolution_is_a_loud_warning(tmp_path):
    module = Lambda(lambda _, x, kernel: nn.functional.conv1d(x, kernel))
    result = gsurg.apply(program_of(module, noise(1, 4, 9), noise(2, 4, 3)), [], tmp_path / "m.pte")
    lowering = stage(result, "to-pte")
    assert lowering["figures"]["undelegated"] == {"convolution": 1}
    assert lowering["notes"][-1].startswith("WARNING")


def test_a_failed_lowering_keeps_the_last_program(cli, tmp_path):
    module = Lambda(lambda _, x: torch.special.bessel_j0(x * 2))
    outcome = cli("apply", saved(program_of(module, noise(3)), tmp_path / "m.pt2"), "-o", "m.pte", "--json")
    assert outcome.code == 1
    assert "bessel_j0" in outcome.err
    assert not (tmp_path / "m.pte").exists()
    assert snr(module(x := noise(3)), runner(tmp_path / outcome.json["error"]["last_good"])(x)[0]) > 130


def test_a_batch_of_one_or_two_stays_dynamic(tmp_path):
    module = Tagger()
    result = gsurg.apply(exported(module, "mel=f32[B=1..2,10,12]"), [], tmp_path / "out.pte")
    assert {label.split(", ")[1].split()[0] for label in result.report["samples"]} == {"B=1", "B=2"}


@pytest.fixture(scope="module", params=["static", "dynamic"])
def quantized(request):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    torch.manual_seed(0)
    layers = [layer for _ in range(3) for layer in (nn.Linear(64, 64), nn.ReLU())]
    x, is_dynamic = noise(200, 64), request.param == "dynamic"
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=is_dynamic)
    module = program_of(nn.Sequential(*layers, nn.Linear(64, 64)).eval(), x).module()
    observed = prepare_pt2e(module, xnnpack.XNNPACKQuantizer().set_global(config))
    observed(x)
    return program_of(convert_pt2e(observed), x)


def test_a_quantized_program_is_judged_to_a_step(quantized, tmp_path):
    result = gsurg.apply(quantized, [], tmp_path / "m.pte")
    assert result.report["verified"] and not result.report["amplifies_rounding"]
    assert any("quantization step" in note for note in stage(result, "to-pte")["notes"])
    assert "linear" not in stage(result, "to-pte")["figures"]["undelegated"]
    assert snr(quantized.module()(x := noise(200, 64, seed=1)), runner(tmp_path / "m.pte")(x)[0]) > 35


def test_a_quantized_program_that_is_a_few_steps_off_is_refused(quantized, tmp_path, monkeypatch):
    run, step = PteSession.__call__, float(quantized.module()(noise(200, 64)).abs().max()) / 127
    monkeypatch.setattr(
        PteSession, "__call__", lambda *args: {n: x + 3 * step for n, x in run(*args).items()}
    )
    with pytest.raises(gsurg.CheckError, match="to-pte failed: the output 'output' differs"):
        gsurg.apply(quantized, [], tmp_path / "m.pte")


def test_a_value_and_its_copy_leave_one_partition(tmp_path):
    module = Lambda(lambda _, x: (y := x.sigmoid()).cumsum(0) + y.clone().cumsum(1))
    gsurg.apply(program_of(module, x := noise(3, 4)), [], tmp_path / "m.pte")
    assert snr(module(x), runner(tmp_path / "m.pte")(x)[0]) > 100
