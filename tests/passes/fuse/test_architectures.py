"""Library architectures by each export route, against eager torch."""

from functools import cache

import numpy as np
import pytest

import gsurg
from gsurg.testing import check_pass
from support.fusing import fuse
from support.onnx_tools import as_proto, ops, session, snr
from support.transformer_exports import DECODERS, Flat, export, feeds

pytestmark = pytest.mark.slow

MASKS = ("causal", "padded", "open", "soft")
SIZES = ((1, 1, 7), (2, 3, 5), (2, 4, 0), (3, 1, 0))
EXPORTS = [
    *((name, kind, "legacy") for name in ("qwen2", "gpt2", "bert", "wav2vec2") for kind in ("eager", "sdpa")),
    ("llama", "eager", "raw"),
    ("qwen2", "sdpa", "optimized"),
    ("qwen3", "eager", "legacy"),
    ("whisper", "eager", "legacy"),
    ("wav2vec2", "sdpa", "raw"),
]


@cache
def exported(name, attention, route):
    module = Flat(name, attention)
    return module, export(module, route)


def samples(name):
    return [
        feeds(name, *sizes, mask) for sizes in SIZES for mask in (MASKS if name in DECODERS else MASKS[:1])
    ]


def least_snr(module, model, given):
    run = session(model, optimize=True)
    pairs = (zip(module.expected(each), run(each).values(), strict=True) for each in given)
    return min(snr(*pair) for outputs in pairs for pair in outputs)


@pytest.mark.long
@pytest.mark.parametrize("before", [(), ("optimize",)], ids=["alone", "after optimize"])
@pytest.mark.parametrize(("name", "attention", "route"), EXPORTS)
def test_every_layer_fuses_and_equals_torch(name, attention, route, before):
    module, source = exported(name, attention, route)
    fused = fuse(source, before=before)
    assert fused.ops["MultiHeadAttention"] == 2
    assert not {"Softmax", "ReduceMean", "Erf", "Tanh", "Neg"} & set(fused.ops)
    for side in ("input", "output"):
        names = [[value.name for value in getattr(each.graph, side)] for each in (source, fused.model)]
        assert names[0] == names[1]
    assert least_snr(module, fused.model, samples(name)) > 100


@pytest.mark.parametrize("name", ["qwen2", "gpt2"])
def test_the_operator_appends_to_the_cache_and_projections_are_one_product(name):
    fused = fuse(exported(name, "eager", "legacy")[1])
    attentions = [node for node in fused.model.graph.node if node.op_type == "MultiHeadAttention"]
    assert [[*node.input[6:], *node.output[1:]] for node in attentions] == [
        [f"{side}_{kind}_{layer}" for side in ("past", "out") for kind in "kv"] for layer in range(2)
    ]
    assert fused.ops["MatMul"] == 2 * 4


@pytest.mark.parametrize("name", ["qwen2", "bert"])
def test_it_keeps_the_promises_of_every_pass(name):
    check_pass("fuse", exported(name, "sdpa", "legacy")[1])


@pytest.mark.parametrize("name", ["qwen2", "bert"])
def test_fp16_works_after_it(name):
    module, source = exported(name, "sdpa", "legacy")
    half = as_proto(gsurg.apply(source, ["fuse", "fp16"]).model)
    assert sum(len(each.raw_data) for each in half.graph.initializer) < 0.7 * source.ByteSize()
    assert least_snr(module, half, samples(name)) > 40


def test_int4_after_it_packs_every_product_as_it_would_without():
    source = exported("qwen2", "eager", "legacy")[1]
    plain, fused = (
        gsurg.apply(source, [first, "int4"], verify=False).model for first in ("optimize", "fuse")
    )
    assert ops(fused).count("MatMulNBits") == 2 * 4
    assert "MatMul" not in ops(fused)
    given = feeds("qwen2")
    assert snr(session(plain)(given)["hidden"], session(fused)(given)["hidden"]) > 35


def test_an_encoder_gets_merged_projections_and_skip_norms_when_forced():
    module, source = exported("whisper", "eager", "legacy")  # whose keys have no bias
    assert "force=projections" in fuse(source).reasons
    fused = fuse(source, {"name": "fuse", "force": ["projections", "skip-layer-norm"]})
    assert fused.rewrites["projections"] == 2
    assert fused.ops["SkipLayerNormalization"] == 4
    assert least_snr(module, fused.model, samples("whisper")) > 100


@pytest.mark.parametrize(("name", "heads", "rows"), [("qwen2", 2, 6), ("bert", 4, 3)])
def test_webgpu_gets_a_bias_that_needs_no_broadcasting(name, heads, rows):
    module, source = exported(name, "sdpa", "legacy")
    fused = fuse(source, target="webgpu").model
    assert least_snr(module, fused, samples(name)) > 100
    bias = next(node.input[5] for node in fused.graph.node if node.op_type == "MultiHeadAttention")
    fused.graph.output.add(name=bias)
    assert session(fused)(feeds(name))[bias].shape[:3] == (2, heads, rows)


def test_greedy_decoding_follows_torch():
    module, source = exported("llama", "eager", "raw")
    run, table = session(fuse(source).model), module.model.embed_tokens.weight.detach().numpy()

    def generate(step):
        given, tokens = feeds("llama", 1, 3, 0), []
        for length in range(3, 20):
            hidden, *cache = step(given)
            tokens.append(int((hidden[0, -1] @ table.T).argmax()))
            new = table[None, tokens[-1:]], np.zeros((1, 1, 1, length + 1), np.float32), np.array([[length]])
            given = dict(zip(given, (*new, *cache), strict=True))
        return tokens

    assert generate(lambda given: run(given).values()) == generate(module.expected)
