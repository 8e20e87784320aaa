"""The real form of each ATen operator on complex tensors. A rule takes the operator and its arguments by name."""

import itertools
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from gsurg.passes._shared.complex_numbers import fourier, pair
from gsurg.passes._shared.complex_numbers.pair import Pair, Unsupported
from gsurg.surgery.private_api.torch import pytree, schema_of

Arguments = dict[str, Any]
Rule = Callable[[Any, Arguments], Any]

_FILLS = ("value", "fill_value", "other", "self", "s")
"""The arguments through which a number gets into the result of an operator that moves elements."""
_DATA = (*_FILLS, "tensors", "src", "prepend", "append")
"""The arguments in which an integer tensor is data. In any other, it is an index or a mask."""


def _is_pair(value: Any) -> bool:
    return isinstance(value, Pair)


def _call(operator: Any, arguments: Arguments) -> Any:
    declared = schema_of(operator).arguments
    real = arguments | {k: v.to_real() for k, v in arguments.items() if isinstance(v, torch.dtype)}
    named = [each.name for each in declared if each.kwarg_only and real[each.name] is not None]
    positional = [real[each.name] for each in declared if not each.kwarg_only]
    return operator(*positional, **{name: real[name] for name in named})


def _part_by_part(operator: Any, arguments: Arguments) -> Any:
    """Apply an operator that moves or adds up elements to each part by itself."""
    if arguments.get("reduce") == "multiply":
        raise Unsupported("it multiplies as it scatters")
    if isinstance(arguments.get("alpha"), complex):
        raise Unsupported("its alpha is complex")

    def part(name: str, index: int, value: Any) -> Any:
        is_data = isinstance(value, torch.Tensor) and (value.is_floating_point() or name in _DATA)
        return Pair.of(value).dense()[index] if is_data or _is_pair(value) else value

    results = []
    for index in (0, 1):
        given = {
            k: pytree.tree_map(partial(part, k, index), v, is_leaf=_is_pair) for k, v in arguments.items()
        }
        numbers = [name for name in _FILLS if isinstance(given.get(name), int | float | complex)]
        results.append(_call(operator, given | {name: Pair.of(given[name])[index] for name in numbers}))
    if isinstance(results[0], list | tuple):
        return [Pair(*each) for each in zip(*results, strict=True)]
    return Pair(*results)


def _real_constructor(operator: Any, arguments: Arguments) -> Any:
    """Apply an operator that reads only a tensor's shape or type to one of the parts."""
    return _call(operator, {k: v.tensor if _is_pair(v) else v for k, v in arguments.items()})


def _multilinear(operator: Any, arguments: Arguments) -> Pair:
    """Expand a matrix product or a convolution into a real one for each choice of parts, times its power of i."""
    bias = arguments.get("bias")
    leaves, structure = pytree.tree_flatten(arguments | {"bias": None}, is_leaf=_is_pair)
    places = [index for index, leaf in enumerate(leaves) if _is_pair(leaf)]
    total = Pair.of(0.0)
    for choice in itertools.product((0, 1), repeat=len(places)):
        if any(pair.is_zero(leaves[place][part]) for place, part in zip(places, choice, strict=True)):
            continue
        chosen = {place: leaves[place].dense()[part] for place, part in zip(places, choice, strict=True)}
        given = pytree.tree_unflatten([chosen.get(i, leaf) for i, leaf in enumerate(leaves)], structure)
        total = pair.add(total, pair.rotate(Pair.of(_call(operator, given)), sum(choice)))
    if bias is None:
        return total
    spatial = Pair.of(arguments["weight"]).tensor.ndim - 2
    return pair.add(total, Pair.of(bias).map(lambda part: part.reshape(-1, *[1] * spatial)))


def _on_pairs(function: Callable[..., Any], count: int = 1) -> Rule:
    """Make a rule of a function that takes the operator's first `count` arguments as pairs."""

    def rule(operator: Any, arguments: Arguments) -> Any:
        if arguments.get("rounding_mode") is not None:
            raise Unsupported("complex numbers cannot be rounded")
        operands = [Pair.of(arguments[each.name]) for each in schema_of(operator).arguments[:count]]
        if arguments.get("alpha", 1) != 1:
            scaled = 0 if schema_of(operator).name == "aten::rsub" else 1
            operands[scaled] = pair.multiply(operands[scaled], Pair.of(arguments["alpha"]))
        return function(*operands)

    return rule


def _on_magnitude(operator: Any, arguments: Arguments) -> Any:
    if arguments.get("ord") in ("nuc", 2, -2) and "vector" not in schema_of(operator).name:
        dims = arguments.get("dim")
        if len(dims or range(arguments["self"].tensor.ndim)) == 2:
            raise Unsupported("this matrix norm needs singular values")
    return _call(operator, arguments | {"self": pair.magnitude(arguments["self"])})


def _variance(_: Any, arguments: Arguments) -> torch.Tensor:
    correction = arguments.get("correction", int(arguments.get("unbiased", True)))
    options = {"dim": arguments.get("dim"), "keepdim": arguments.get("keepdim", False)}
    re, im = arguments["self"].dense()
    return re.var(correction=correction, **options) + im.var(correction=correction, **options)


def _equal(a: Pair, b: Pair) -> torch.Tensor:
    a = a.dense()
    return (a.re == b.re) & (a.im == b.im)


def _either_part(test: Callable[[torch.Tensor], torch.Tensor]) -> Rule:
    return _on_pairs(lambda z: reduce(torch.logical_or, map(test, z.dense())))


_MOVES = (
    "_reshape_alias _to_copy _unsafe_view alias cat chunk clone col2im concat concatenate constant_pad_nd "
    "contiguous copy cumsum detach diag diag_embed diagonal diagonal_scatter diff embedding expand expand_as "
    "fft_fftshift fft_ifftshift fill flatten flip full full_like gather hstack im2col index index_add index_copy "
    "index_put index_select lift_fresh_copy mT masked_fill masked_select mean moveaxis movedim narrow new_full "
    "numpy_T pad permute reflection_pad1d reflection_pad2d repeat repeat_interleave replication_pad1d reshape "
    "reshape_as resolve_conj resolve_neg roll scalar_tensor scatter scatter_add select select_scatter slice "
    "slice_scatter split split_with_sizes squeeze stack sum swapaxes swapdims t take_along_dim tensor_split tile "
    "to trace transpose tril triu type_as unbind unflatten unfold unsqueeze view view_as vstack where"
)
_CONSTRUCTORS = "empty empty_like eye new_empty new_ones new_zeros ones ones_like zeros zeros_like"
_SIZES = "sym_numel sym_size"
_PRODUCTS = (
    "bmm conv1d conv2d conv_transpose1d conv_transpose2d dot einsum linear matmul mm mv outer tensordot"
)

RULES: dict[str, Rule] = {
    **dict.fromkeys(_MOVES.split(), _part_by_part),
    **dict.fromkeys(f"{_CONSTRUCTORS} {_SIZES}".split(), _real_constructor),
    **dict.fromkeys(_PRODUCTS.split(), _multilinear),
    **dict.fromkeys(("linalg_vector_norm", "linalg_norm", "norm"), _on_magnitude),
    **dict.fromkeys(("conj", "_conj", "conj_physical", "_conj_physical"), _on_pairs(pair.conjugate)),
    **dict.fromkeys(("mH", "adjoint"), _on_pairs(lambda z: pair.conjugate(z).map(lambda x: x.mT))),
    **dict.fromkeys(("abs", "absolute"), _on_pairs(pair.magnitude)),
    **dict.fromkeys(("neg", "negative"), _on_pairs(lambda z: pair.rotate(z, 2))),
    **dict.fromkeys(("mul", "multiply"), _on_pairs(pair.multiply, 2)),
    **dict.fromkeys(("div", "divide", "true_divide"), _on_pairs(pair.divide, 2)),
    **dict.fromkeys(("sub", "subtract"), _on_pairs(pair.subtract, 2)),
    "add": _on_pairs(pair.add, 2),
    "angle": _on_pairs(pair.angle),
    "complex": _on_pairs(lambda re, im: Pair(re.re, im.re), 2),
    "cos": _on_pairs(lambda z: pair.cosh(pair.rotate(z, 1))),
    "cosh": _on_pairs(pair.cosh),
    "eq": _on_pairs(_equal, 2),
    "exp": _on_pairs(pair.exp),
    "imag": _on_pairs(lambda z: z.dense().im),
    "isinf": _either_part(torch.isinf),
    "isnan": _either_part(torch.isnan),
    "log": _on_pairs(pair.log),
    "log1p": _on_pairs(pair.log1p),
    "ne": _on_pairs(lambda a, b: ~_equal(a, b), 2),
    "polar": _on_pairs(lambda radius, phase: pair.polar(radius.re, phase.re), 2),
    "pow": _on_pairs(pair.power, 2),
    "real": _on_pairs(lambda z: z.dense().re),
    "reciprocal": _on_pairs(lambda z: pair.divide(Pair.of(1.0), z)),
    "rsqrt": _on_pairs(lambda z: pair.power(z, Pair.of(-0.5))),
    "rsub": _on_pairs(lambda a, b: pair.subtract(b, a), 2),
    "sgn": _on_pairs(pair.sign),
    "sin": _on_pairs(lambda z: pair.rotate(pair.sinh(pair.rotate(z, 1)), -1)),
    "sinh": _on_pairs(pair.sinh),
    "sqrt": _on_pairs(lambda z: pair.power(z, Pair.of(0.5))),
    "square": _on_pairs(lambda z: pair.multiply(z, z)),
    "std": lambda operator, arguments: _variance(operator, arguments).sqrt(),
    "tan": _on_pairs(lambda z: pair.rotate(pair.tanh(pair.rotate(z, 1)), -1)),
    "tanh": _on_pairs(pair.tanh),
    "var": _variance,
    "view_as_complex": _on_pairs(lambda packed: Pair(packed.re[..., 0], packed.re[..., 1])),
    "view_as_real": _on_pairs(lambda z: torch.stack(z.dense(), -1)),
    **fourier.RULES,
}
