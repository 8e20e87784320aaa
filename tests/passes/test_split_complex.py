"""Each complex operator's real form, against eager torch."""

import numpy as np
import pytest
import torch
from torch import fft
from torch.nn import functional

import gsurg
from support import onnx_tools
from support.complex_heads import WIDTH, IstftNet
from support.torch_heads import export as export_onnx
from support.torch_tools import Lambda, has_complex, noise, ops, program_of, snr, stage

pytestmark = pytest.mark.slow

TABLE = noise(6, 1, seed=5, dtype=torch.complex64)
WINDOW = torch.hann_window(16)


def overwritten(z):
    z = z.clone()
    z[:, :2] *= 2j
    z.imag += 1
    return z


def without_gradients(z):
    with torch.no_grad():
        turned = z * 1j
    return turned + z


# Each takes a complex [2, 6, T] and a real tensor of that shape, and gives any number of results.
CASES = {
    "literals": lambda z, x: [
        x * 1j,
        1j * x + 2,
        (2 - 3j) * z,
        x + 1j,
        1 - z,
        z / (1 + 2j),
        z * 0j,
        x[:1] + 1j * x,
    ],
    "whole numbers": lambda z, x: [
        (3 * x).long().to(torch.complex64),
        torch.where(x > 0, z, (3 * x).long()),
        torch.cat([z, x > 0]),
        (1j * x.relu()).bool() * x,
    ],
    "arithmetic": lambda z, x: [z * z.flip(0), z / z.flip(1), z / x, x / z, -z, 1 / z, z.sub(x, alpha=2)],
    "powers": lambda z, x: [z**2, z**3, z**0.3, z**-1, z.sqrt(), z.rsqrt(), z.square(), 2**z, z ** z.flip(0)],
    "functions": lambda z, x: [
        z.exp(),
        z.log(),
        z.log1p(),
        z.sin(),
        z.cos(),
        z.sinh(),
        z.tan(),
        z.tanh(),
        z.sgn(),
        (1j * x).exp(),
    ],
    "parts": lambda z, x: [
        z.abs(),
        z.angle(),
        z.conj(),
        z.real,
        z.imag,
        z.conj().imag,
        torch.view_as_real(z),
    ],
    "constructors": lambda z, x: [
        torch.polar(x.abs(), x[:1]),
        torch.complex(x, x[:, :1]),
        x.to(torch.complex64),
        x.type_as(z) * z,
        torch.ones_like(z) + z.new_zeros(1) + torch.full_like(z, 2 - 1j),
        torch.zeros(6, 1, dtype=torch.complex64) + torch.tensor([1j]) * x,
        z * (x > 0),
        z.to(torch.complex128),
    ],
    "views": lambda z, x: [z.mT, z.mH, z.reshape(12, -1), z[:, 1::2, -1], z[None].squeeze(0), *z.chunk(2, 1)],
    "indexing": lambda z, x: [
        z[:, torch.tensor([3, 0])],
        torch.cat([z, x], 1),
        torch.stack([z, z.conj()]),
        torch.where(x > 0, z, 1j),
        z.masked_fill(x > 0, 2),
        functional.pad(z, (1, 2), value=0.5),
        z.roll(1, 1),
    ],
    "reductions": lambda z, x: [
        z.sum(1),
        z.mean(1),
        z.cumsum(-1),
        torch.linalg.vector_norm(z, dim=1),
        z[..., :4].var(1),
        z[..., :4].std(1),
    ],
    "products": lambda z, x: [
        z @ z.mH,
        torch.einsum("bct,bdt->bcd", z, z),
        functional.linear(z.mT, TABLE.T, TABLE[0]),
    ],
    "rotary table": lambda z, x: torch.view_as_complex(torch.stack([x, -x], -1)) * TABLE,
    "in place": lambda z, x: overwritten(z),
    "no_grad": lambda z, x: without_gradients(z),
    "fft": lambda z, x: [
        f(z, dim=1, norm=n) for f in (fft.fft, fft.ifft) for n in (None, "ortho", "forward")
    ],
    "rfft": lambda z, x: [
        fft.rfft(x, n, 1, norm) for n, norm in ((None, None), (5, "ortho"), (9, "forward"))
    ],
    "irfft": lambda z, x: [
        fft.irfft(z, n, 1, norm) for n, norm in ((None, None), (7, "ortho"), (16, "forward"))
    ],
    "hermitian": lambda z, x: [fft.hfft(z, dim=1), fft.ihfft(x, dim=1), fft.fftshift(z, 1)],
    "hermitian on several axes": lambda z, x: [
        fft.hfft2(z, dim=(0, 1)),
        fft.ihfftn(x, dim=(0, 1), norm="ortho"),
    ],
    "small arguments": lambda z, x: [(z * 1e-6).sin().imag, (z * 1e-6).sinh().real, z.cosh()],
    "several axes": lambda z, x: [
        fft.fft2(z, dim=(0, 1)),
        fft.rfft2(x, dim=(0, 1)),
        fft.irfftn(z, dim=(0, 1)),
    ],
    "dynamic length": lambda z, x: [fft.fft(z), fft.rfft(x, norm="ortho"), fft.irfft(z), fft.rfft(x, 32)],
    "long": lambda z, x: [fft.rfft(x[..., :4], 6000), fft.irfft(z[..., :4], 5000)],
}


def check(module, make_inputs, axis=-1, lengths=(9, 24)):
    result = gsurg.apply(program_of(module, *make_inputs(12), axis=axis), "split-complex", verify=False)
    assert not has_complex(result.model)
    for length in lengths:
        inputs = make_inputs(length)
        expected = torch.utils._pytree.tree_leaves(module(*inputs))
        real = [torch.view_as_real(x) if x.is_complex() else x for x in inputs]
        found = torch.utils._pytree.tree_leaves(result.model.module()(*real))
        assert [snr(*pair) > 100 for pair in zip(expected, found, strict=True)] == [True] * len(expected)
    return result


@pytest.mark.parametrize("name", CASES)
def test_operators(name):
    module = Lambda(lambda _, z, x: CASES[name](z, x))
    check(module, lambda n: (noise(2, 6, n, dtype=torch.complex64), noise(2, 6, n, seed=1)))


@pytest.mark.parametrize(
    "options",
    [
        {"window": WINDOW},
        {"window": WINDOW[:11] + 0.1, "win_length": 11, "hop_length": 3, "normalized": True},
        {"window": WINDOW + 0.5, "center": False, "hop_length": 7},
        {"window": WINDOW, "onesided": False},
    ],
    ids=["plain", "short window", "not centred", "two-sided"],
)
def test_stft_and_istft(options):
    def both(_, x):
        spectrum = torch.stft(x, 16, return_complex=True, **options)
        turned = spectrum * (1 + 0.5j)
        waves = [torch.istft(turned, 16, **options), torch.istft(turned[0], 16, length=60, **options)]
        if options.get("onesided") is False:
            waves.append(torch.istft(turned, 16, return_complex=True, **options))
        return spectrum, *waves

    check(Lambda(both), lambda n: (noise(2, 7 * n + 2),), lengths=(10, 24))


def test_angle_on_the_axes():
    z = torch.tensor([-1 + 0j, 1 + 0j, 0j, 1j, -1j, -1 - 1j])
    result = gsurg.apply(program_of(Lambda(lambda _, z: z.angle()), z), "to-onnx")
    [found] = onnx_tools.session(result.model)({"inputs_0": torch.view_as_real(z).numpy()}).values()
    np.testing.assert_allclose(found, z.angle(), atol=1e-6)


def test_log1p_and_tanh_hold_for_tiny_and_huge_numbers():
    z = torch.tensor([1e-9 - 2e-9j, 1e-4 + 1e-3j, 0.2 - 0.1j, -0.999 + 1e-3j, -200 + 1j, 0.01 + 1.57j])
    module = Lambda(lambda _, z: torch.stack([z.log1p(), z.tanh()]))
    result = gsurg.apply(program_of(module, z), "to-onnx", verify=False)
    [found] = onnx_tools.session(result.model)({"inputs_0": torch.view_as_real(z).numpy()}).values()
    np.testing.assert_allclose(found, torch.view_as_real(module(z.cdouble())), rtol=1e-4, atol=1e-20)


def test_literals_leave_no_zeros_or_ones():
    module = Lambda(lambda _, magnitude, phase: torch.view_as_real(magnitude * torch.exp(1j * phase)))
    result = gsurg.apply(program_of(module, noise(4), noise(4, seed=1)), "split-complex")
    assert sorted(ops(result.model)) == ["cos", "mul", "mul", "sin", "stack"]


def test_complex_samples_are_taken_as_pairs():
    z = noise(3, 4, dtype=torch.complex64)
    result = gsurg.apply(
        program_of(Lambda(lambda _, z: z * z), z), "split-complex", inputs={"inputs_0": z.numpy()}
    )
    assert "last axis of 2" in stage(result, "split-complex")["notes"][-1]


def test_an_unknown_operator_is_named_with_its_line():
    class Whitener(torch.nn.Module):
        def forward(self, z):
            return torch.linalg.inv(z)

    with pytest.raises(
        gsurg.CheckError, match=r"(?s)linalg_inv.*test_split_complex.py:\d+: return torch.linalg.inv"
    ):
        gsurg.apply(program_of(Whitener(), noise(3, 3, dtype=torch.complex64)), "split-complex", verify=False)


def test_a_window_from_the_inputs_is_refused():
    module = Lambda(lambda _, x, window: torch.stft(x, 16, window=window, return_complex=True))
    with pytest.raises(gsurg.CheckError, match="depends on the model's inputs"):
        gsurg.apply(program_of(module, noise(64), WINDOW), "split-complex")


def test_a_scatter_that_multiplies_is_refused():
    module = Lambda(lambda _, z: z.scatter(0, torch.tensor([1]), 2.0, reduce="multiply"))
    with pytest.raises(gsurg.CheckError, match="multiplies as it scatters"):
        gsurg.apply(program_of(module, noise(4, dtype=torch.complex64)), "split-complex", verify=False)


def test_a_real_program_is_left_alone():
    result = gsurg.apply(program_of(torch.nn.Linear(3, 2), noise(1, 3)), "split-complex")
    assert stage(result, "split-complex")["status"] == "unchanged"


def test_onnx_loses_packing_and_zeros(tmp_path):
    def head(_, x):
        z = x.exp() * torch.complex(x.cos(), x.sin()) + x
        return z.real * z.imag

    path = export_onnx(Lambda(head), noise(2, WIDTH, 9), tmp_path / "m.onnx", "raw", dynamic=False)
    model = gsurg.apply(path, "split-complex").model
    left = onnx_tools.ops(model)
    assert left.count("Mul") == 3
    assert not {"Concat", "Slice", "Gather", "Expand", "Unsqueeze", "Squeeze"} & set(left), left
    x = noise(2, WIDTH, 9, seed=3)
    assert snr(head(None, x), *onnx_tools.run(model, x=x.numpy()).values()) > 120


def test_onnx_keeps_what_a_dft_needs(tmp_path):
    path = export_onnx(
        IstftNet("complex").eval(), noise(2, WIDTH, 9), tmp_path / "m.onnx", "raw", dynamic=False
    )
    left = onnx_tools.ops(gsurg.apply(path, "split-complex").model)
    assert "DFT" in left
    assert "Max" not in left


@pytest.mark.parametrize(
    "body",
    [
        # Halves of an axis of 4, and a sum with zeros that broadcasts.
        "p = Concat<axis=-1>(x, x)  s = Slice(p, zero, one, last)  y = Neg(s)",
        "z = Shape(x)  w = ConstantOfShape(z)  s = Slice(x, zero, one, last)  t = Add(s, w)  y = Neg(t)",
    ],
)
def test_onnx_near_misses(body):
    model = onnx_tools.model(f"g (float[3,2] x) => (float[3,N] y) {{ {body} }}", zero=[0], one=[1], last=[-1])
    assert stage(gsurg.apply(model, "split-complex"), "split-complex")["status"] == "unchanged"


def test_a_view_of_a_spectrum_that_is_laid_out_anew_converts(tmp_path):
    def by_frames(_, x):
        spectrum = torch.view_as_real(torch.stft(x, 16, 4, window=WINDOW, return_complex=True))
        return spectrum.transpose(1, 2).view(2, -1, 18)

    module = Lambda(by_frames)
    result = gsurg.apply(program_of(module, x := noise(2, 64)), ["split-complex", "to-onnx"])
    [found] = onnx_tools.session(result.model)({"inputs_0": x.numpy()}).values()
    assert snr(module(x), found) > 100


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda z: 0**z, "base is zero"),
        (lambda z: z.index_add(0, torch.arange(3), z, alpha=2j), "alpha is complex"),
    ],
)
def test_an_argument_with_no_real_form_is_named(function, reason):
    program = program_of(Lambda(lambda _, z: function(z)), noise(3, dtype=torch.complex64))
    with pytest.raises(gsurg.CheckError, match=f"no real form, since its {reason}"):
        gsurg.apply(program, "split-complex", verify=False)


def test_onnx_that_cannot_be_unpacked_gains_no_nodes():
    source = onnx_tools.model(
        """g (float[N,1] a, float[N,1] b, float[N,2] z) => (float[N] y) {
            p = Concat<axis=-1>(a, b)  n = Neg(p)  s = Add(n, z)  r = Gather<axis=-1>(s, zero)  y = Exp(r) }""",
        zero=0,
    )
    assert onnx_tools.ops(gsurg.apply(source, "split-complex", verify=False).model) == onnx_tools.ops(source)
