"""Ordinary Python in a model's `forward` keeps its meaning at every length of the declared range."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

import gsurg
from support import idioms
from support.torch_tools import Lambda, noise, runner, snr, stage

pytestmark = pytest.mark.slow
SPEC, LENGTHS = "x=f32[1,4,T=32..400]", range(32, 401)
TARGETS = {"cpu": "m.onnx", "xnnpack": "m.pte"}


def assert_equal_at_each_length(module, path):
    run = runner(path)
    # Longest first, since a runtime may keep something of a longer input.
    for length in reversed(LENGTHS):
        x = noise(1, 4, length, seed=length)
        assert snr(module(x), run(x)[0]) > 100, length


@pytest.mark.long
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", idioms.Base.__subclasses__(), ids=lambda kind: kind.__name__)
def test_each_idiom_reaches_its_target(kind, target, tmp_path):
    path = tmp_path / TARGETS[target]
    result = gsurg.export(kind(), SPEC, path, target=target)
    assert (
        result.report["verified"]
        and stage(result, "input")["notes"][0] == "captured by non-strict torch.export"
    )
    assert_equal_at_each_length(kind().eval(), path)


def overwritten(x):
    sizes = torch.tensor([x.shape[2], 3])
    sizes[0] = 20
    return x[..., : sizes[0]]


def chunks(x):
    return torch.cat([x[..., start : start + x.shape[2]] for start in range(0, x.shape[2], x.shape[2])], 2)


SIZES = {
    "len": lambda x: x[..., : len(x[0, 0]) // 2],
    "float": lambda x: x / float(x.shape[2]),
    "isinstance": lambda x: x[..., 1:] if isinstance(x.shape[2], int) else x,
    "int as a type": lambda x: x + torch.arange(x.shape[2]).to(int),
    "floor": lambda x: x[..., : math.floor((x.shape[2] - 5) / 3 + 1)],
    "round, with ties": lambda x: x[..., : round(x.shape[2] / 4)],
    "a negative dividend": lambda x: x[..., : -(-x.shape[2] // 7)],
    "NumPy's ceil": lambda x: x[..., : int(np.ceil(x.shape[2] / 3))],
    "a float that is rounded": lambda x: x[..., : math.ceil(x.shape[2] * 0.1)],
    "a quotient that is scaled": lambda x: x[..., : math.floor(x.shape[2] / 49 * 49)],
    "full and max": lambda x: x * torch.arange(torch.full((3,), x.shape[2]).max()),
    "LongTensor": lambda x: x[..., : torch.LongTensor([x.shape[2] // 2, 9]).max()],
    "tolist": lambda x: x[..., : sum((torch.tensor([x.shape[2], 8]) // 4).tolist())],
    "a size that is overwritten": overwritten,
    "a range of one step": chunks,
}


@pytest.mark.parametrize("name", SIZES)
def test_a_size_stays_symbolic_through_a_pt2_file(name, tmp_path):
    module = Lambda(lambda _, x: SIZES[name](x))
    assert not gsurg.export(module, SPEC, tmp_path / "m.pt2").report["assumptions"]
    assert_equal_at_each_length(module, tmp_path / "m.pt2")
    assert "int" not in globals() and isinstance(torch.zeros(1).long(), torch.LongTensor)


def to_a_multiple(x, multiple=8):
    if x.shape[2] % multiple:
        x = functional.pad(x, (0, multiple - x.shape[2] % multiple))
    return x


def three_layers(x):
    for _ in range(3):
        x = functional.avg_pool1d(to_a_multiple(x, 3), 3)
    return x


BRANCHES = {
    "to a multiple": to_a_multiple,
    "in three layers": three_layers,
    "to a least length": lambda x: functional.pad(x, (0, 100 - x.shape[2])) if x.shape[2] < 100 else x,
    "to a greatest length": lambda x: x[..., :100] if x.shape[2] > 100 else x,
    "the last hundred, with no branch": lambda x: x[..., -100:].softmax(-1),
    "an odd sample dropped": lambda x: x[..., :-1] if x.shape[2] % 2 else x,
    "zeros appended": lambda x: x if x.shape[2] % 2 == 0 else torch.cat([x, x.new_zeros(1, 4, 1)], 2),
}


@pytest.mark.long
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_that_pads_or_crops_holds_on_both_sides(name, target, tmp_path):
    module = Lambda(lambda _, x: BRANCHES[name](x) * 2)
    gsurg.export(module, SPEC, tmp_path / TARGETS[target], target=target)
    assert_equal_at_each_length(module, tmp_path / TARGETS[target])


def refusal(function, output=None, **options):
    with pytest.raises(gsurg.CheckError) as caught:
        gsurg.export(Lambda(lambda _, x: function(x)), SPEC, output, **options)
    return str(caught.value)


def test_a_branch_with_two_meanings_is_named_and_the_advised_range_is_right(tmp_path):
    def two_paths(x):
        return x.sin() if x.shape[2] > 150 else x.cos()

    message = refusal(two_paths, tmp_path / "m.onnx")
    assert "T <= 150" in message and re.search(r"test_ordinary_python.py:\d+: return x.sin", message)
    assert "legacy" not in message and not (tmp_path / "m.onnx").exists()
    assert json.loads((tmp_path / "m.run/report.json").read_text())["error"]["message"] == message
    [advised] = re.findall(r"T=\d+\.\.\d+", message)
    assert gsurg.export(Lambda(lambda _, x: two_paths(x)), f"x=f32[1,4,{advised}]").report["verified"]


def test_no_range_is_advised_that_is_still_wrong():
    message = refusal(lambda x: x * (2 if x.shape[2] > 150 else 3) + (1 if x.shape[2] % 8 else 0))
    assert not re.search(r"T=\d+\.\.", message)


def test_a_frozen_size_is_named_with_its_guard_and_line():
    message = refusal(lambda x: torch.stack([x[..., step] for step in range(x.shape[2])]))
    assert re.search(r"guard Eq\(T, \d+\), at test_ordinary_python.py:\d+: .*range", message)


@pytest.mark.parametrize(
    "level", [lambda x: x.abs().max(), lambda x: x.abs().max().item()], ids=["bool", "item"]
)
def test_a_branch_on_values_that_a_sample_takes_is_refused(level, tmp_path):
    message = refusal(lambda x: x / 20 if level(x) > 20 else x + 1, tmp_path / "m.onnx")
    assert "branches on a tensor's values" in message and "x / 20 if" in message


def test_a_branch_on_values_whose_other_side_serves_both():
    module = Lambda(lambda _, x: x.clamp(-20, 20) if (x.abs() > 20).any() else x + 0)
    loud = 30 * noise(1, 4, 50)
    assert torch.equal(gsurg.export(module, SPEC).model.module()(loud), module(loud))


def test_assumptions_are_listed_and_follow_the_model(cli):
    outcome = cli("export", f"{idioms.__file__}:HarmlessPython", "--input", SPEC, "-o", "m.pt2")
    assert re.search(r"assumed at idioms.py:\d+ .* is false: if x.abs\(\).max\(\) > 1e6", outcome.out)
    report = cli("apply", "m.pt2", "-o", "m.onnx", "--json").json
    assert json.loads(Path("m.meta.json").read_text())["assumptions"] == report["assumptions"]
    assert [each["code"] for each in report["assumptions"]] == [
        "assert torch.isfinite(x).all()",
        "if x.abs().max() > 1e6:",
    ]
    assert "holds under what was assumed at idioms.py:" in report["summary"]


def test_a_counter_is_not_taken_for_a_constant():
    def counting(module, x):
        y = x * int(module.calls)
        module.calls += 1
        return y

    try:
        program = gsurg.export(Lambda(counting, calls=torch.tensor(1)), "x=f32[2]").model
    except gsurg.CheckError as error:
        assert "'model.calls'" in str(error) or "'calls'" in str(error)
    else:
        run = program.module()
        assert [float(run(torch.ones(2))[0]) for _ in range(3)] == [1, 2, 3]


def test_a_run_leaves_no_trace_in_the_module():
    def remembering(module, x):
        module.cache["last"] = module.last = x
        module.lengths.append(1)
        return x + len(module.lengths)

    module = Lambda(remembering, cache={}, lengths=[])
    gsurg.export(module, SPEC)
    assert (module.cache, module.lengths, hasattr(module, "last")) == ({}, [], False)


class Packed(nn.Module):
    def __init__(self, layer, keeps_length):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.keeps_length = layer(4, 3, 2, batch_first=True, bidirectional=True), keeps_length

    def forward(self, x, lengths):
        y, state = self.layer(rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        y, _ = rnn.pad_packed_sequence(y, True, 0.5, x.shape[1] if self.keeps_length else None)
        return y, torch.cat(state) if isinstance(state, tuple) else state


@pytest.mark.long
@pytest.mark.parametrize(
    ("layer", "keeps_length", "file"),
    [
        (nn.LSTM, False, "m.onnx"),
        (nn.GRU, True, "m.pte"),
        (nn.LSTM, False, "m.pte"),
    ],
)
def test_packed_sequences_of_unequal_lengths(layer, keeps_length, file, tmp_path):
    module = Packed(layer, keeps_length).eval()
    gsurg.export(module, ["x=f32[B=1..4,T=2..20,4]", "lengths=i64[B]"], tmp_path / file)
    run = runner(tmp_path / file)
    for lengths in ([5, 12, 1], [7, 3], [12]):
        inputs = noise(len(lengths), 12, 4), torch.tensor(lengths)
        assert all(snr(*pair) > 100 for pair in zip(module(*inputs), run(*inputs), strict=True))
