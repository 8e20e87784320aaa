"""What `to-edge` rewrites for ExecuTorch, run there against eager torch."""

import pytest
import torch
from torch import nn

import gsurg
from gsurg.surgery.runtimes.executorch import PteSession
from support.torch_tools import Lambda, noise, runner, snr, stage

pytestmark = pytest.mark.slow


def lowered(module, spec, folder, **options):
    result = gsurg.export(module, spec, folder / "m.pte", **options)
    return result, runner(folder / "m.pte")


@pytest.mark.parametrize(
    "make",
    [lambda: nn.LSTM(3, 4, proj_size=2, bias=False), lambda: nn.GRU(3, 4, 2)],
    ids=["projected LSTM", "GRU"],
)
def test_a_recurrent_layer_at_any_length_and_batch(make, tmp_path):
    torch.manual_seed(0)
    module = Lambda(lambda m, x: m.layer(x)[0], layer=make())
    _, run = lowered(module, "x=f32[T=2..30,B=1..3,3]", tmp_path)
    for length, batch in ((30, 3), (2, 1), (17, 2)):
        assert snr(module(x := noise(length, batch, 3)), run(x)[0]) > 100


def stretched(module, ids):
    """Each token lasts as many frames as its id says, and gives four samples a frame."""
    frames = module.table(ids[0]).repeat_interleave(module.durations(ids[0])[:, 0].round().long(), 0)
    return frames.flatten()[None]


@pytest.fixture
def voice():
    durations = nn.Embedding.from_pretrained(torch.arange(1.0, 6)[:, None])
    return Lambda(stretched, table=nn.Embedding.from_pretrained(noise(5, 4)), durations=durations)


def test_a_predicted_length_gets_a_printed_bound_and_stays_true(voice, tmp_path):
    result, run = lowered(voice, "ids=i64[1,T=2..10]", tmp_path)
    edge = stage(result, "to-edge")
    assert f"'output' can be {edge['figures']['max_length']['output']} long" in edge["notes"][0]
    for ids in (torch.full((1, 10), 4), torch.tensor([[0, 0]]), torch.tensor([[3, 0, 2]])):
        assert torch.equal(torch.from_numpy(run(ids)[0]), voice(ids))


def test_a_given_bound_is_kept_and_a_longer_output_is_an_error(voice, tmp_path):
    result, run = lowered(voice, "ids=i64[1,T=2..10]", tmp_path, passes="to-edge:max_length=180")
    assert stage(result, "to-edge")["figures"]["max_length"] == {"output": 180}
    assert run(torch.full((1, 9), 4))[0].shape == (1, 180)
    with pytest.raises(RuntimeError):
        run(torch.full((1, 10), 4))


def on_selected(function):
    def forward(_, x):
        y, inside = torch.zeros_like(x), x.abs() < 1
        y[inside] = function(x[inside])
        return y

    return Lambda(forward)


def test_a_selection_by_mask_becomes_a_choice(tmp_path):
    module = on_selected(lambda x: (1 - x * x).sqrt())
    _, run = lowered(module, "x=f32[2,T=4..40]", tmp_path)
    assert snr(module(x := noise(2, 33)), run(x)[0]) > 100


def test_a_selection_whose_elements_meet_is_not_taken_for_one(tmp_path):
    module = on_selected(lambda x: x.cumsum(0))
    _, run = lowered(module, "x=f32[2,T=4..40]", tmp_path)
    assert snr(module(x := noise(2, 33)), run(x)[0]) > 100


def test_memory_is_planned_for_the_true_largest_size(tmp_path):
    """The shift of relative attention has sizes such as `T * (T + 1) // T`."""

    def shifted(_, x):
        scores = x[:, None] * x
        return nn.functional.pad(scores, (1, 0)).view(-1, len(x))[1:].softmax(1)

    module = Lambda(shifted)
    _, run = lowered(module, "x=f32[T=2..2000]", tmp_path)
    assert snr(module(x := noise(2000)), run(x)[0]) > 100


def test_chunks_that_overlap_are_added_up_again(tmp_path):
    def round_trip(_, x):
        window = {"kernel_size": (4, 1), "padding": (4, 0), "stride": (2, 1)}
        return nn.functional.fold(nn.functional.unfold(x, **window).tanh(), x.shape[2:], **window)

    module = Lambda(round_trip)
    _, run = lowered(module, "x=f32[1,2,T=8..50,1]", tmp_path)
    assert snr(module(x := noise(1, 2, 33, 1)), run(x)[0]) > 100


def noisy(_, x):
    return x.tanh() + x * torch.randn_like(x) + torch.rand(x.shape)


def test_a_random_model_is_compared_by_its_values_and_keeps_its_noise(tmp_path):
    result, run = lowered(Lambda(noisy), "x=f32[T=4..4000]", tmp_path)
    assert result.report["verified"] and stage(result, "output")["numerics"]["original"]["snr"] > 100
    [drawn] = run(torch.ones(4000))
    assert drawn.std() == pytest.approx((1 + 1 / 12) ** 0.5, rel=0.1)


def test_noise_does_not_excuse_a_wrong_file(tmp_path, monkeypatch):
    run = PteSession.__call__
    monkeypatch.setattr(PteSession, "__call__", lambda *args: {n: x * 1.01 for n, x in run(*args).items()})
    with pytest.raises(gsurg.CheckError, match="to-pte failed: the output 'output' differs"):
        lowered(Lambda(noisy), "x=f32[T=4..40]", tmp_path)
