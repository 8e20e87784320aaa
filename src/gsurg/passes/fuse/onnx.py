"""`fuse` on ONNX. `optimize`'s clean-up runs first, so that the rules meet one spelling of each pattern."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import wraps

import onnx_ir as ir

from gsurg.passes._shared import cleanup
from gsurg.passes._shared.convolutions import upsampling, winograd
from gsurg.passes._shared.spectral.dense_dft_rules import rules_for
from gsurg.passes.fuse import (
    attention,
    attention_inputs,
    channels,
    gelu,
    heads,
    norms,
    planar,
    projections,
    rotary,
)
from gsurg.passes.fuse.families import ONNXRUNTIME, choose, report
from gsurg.surgery.errors import CheckError
from gsurg.surgery.graph.growth import ALLOWANCE_BYTES
from gsurg.surgery.graph.onnx import opsets
from gsurg.surgery.graph.onnx.analysis.contrib import DOMAIN
from gsurg.surgery.graph.onnx.graphs import all_graphs, clone, constant, inline_functions, op, values_of
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet, rewrite
from gsurg.surgery.graph.onnx.rewrite.rules import Rule
from gsurg.surgery.run.context import Context, PassContext

_ROUNDS = (
    {
        "attention": RuleSet(attention.RULES, attention_inputs.RULES),
        "rotary": rotary.RULES,
        "rms-norm": norms.RMS,
        "gelu": gelu.RULES,
        "adaptive-norm": channels.ADAPTIVE_NORM,
        "snake": channels.SNAKE,
        "stft": rules_for(force=False),
    },
    # These hide a layer from the rules that fold scales into it, so they come last.
    {
        "skip-layer-norm": norms.SKIP,
        "residual-sum": norms.NO_SKIP,
        "projections": projections.RULES,
        "polyphase": upsampling.RULES,
        "winograd": winograd.RULES,
        "planar": planar.RULES,
    },
)
_HELPERS = ("keys_as_projected", "channel_scale_into_convolution", "stay_planar")
"""Rules that complete another's rewrite, and so are not counted."""
_STORES_MORE = {"stft": "a dense Fourier basis", "polyphase": "kernels padded to a multiple of the stride"}
"""The rewrites that can make the file larger, and what each adds."""
_OLDEST_OPSET, _LAYER_NORM_OPSET = 11, 17


def run(
    model: ir.Model, context: PassContext, *, skip: Sequence[str] | None, force: Sequence[str] | None
) -> ir.Model:
    target = context.target or "cpu"
    chosen = choose(target, skip, force)
    if model.opset_imports.get("", 0) < _OLDEST_OPSET:
        context.decline("the model", f"fuse needs opset {_OLDEST_OPSET} or later; set-opset raises it")
        return model
    inline_functions(model)
    has_softmax = any(op(node) == "Softmax" for node in model.graph.all_nodes())
    if has_softmax and target not in ONNXRUNTIME:
        context.decline("attention", f"its fused operators are onnxruntime's own, and {target} lacks them")
    merging_pays = target == "webgpu" or "projections" in (force or ()) or _has_cache(model)
    if "projections" in chosen and not merging_pays:
        chosen.remove("projections")
        if has_softmax:
            reason = "on a CPU, merging pays only with a KV cache; force=projections overrides"
            context.decline("projections", reason)

    tally = _Tally(context)
    clean_up = RuleSet(cleanup.RULES, heads.RULES) if has_softmax and "attention" in chosen else cleanup.RULES
    rewrite(model, clean_up, tally, max_growth_mb=0, merge=True)
    if "layer-norm" in chosen:
        model = _with_opset_for_layer_norm(model, context)
    stored = _stored_bytes(model)
    for families in _ROUNDS:
        own = [tally.watch(name, rules) for name, rules in families.items() if name in chosen]
        rewrite(model, RuleSet(*own, clean_up), tally, max_growth_mb=0, merge=True)
    if target == "webgpu":
        rewrite(model, RuleSet(attention_inputs.FOR_WEBGPU, clean_up), tally, max_growth_mb=0, merge=True)
    if any(node.domain == DOMAIN for node in model.graph.all_nodes()):
        model.opset_imports.setdefault(DOMAIN, 1)
    report(tally.counts, target, context)
    _note_growth(_stored_bytes(model) - stored, tally.counts, context)
    return model


def _stored_bytes(model: ir.Model) -> int:
    values = {value for graph in all_graphs(model) for value in values_of(graph)}
    return sum(tensor.nbytes for tensor in map(constant, values) if tensor is not None)


def _note_growth(added: int, counts: Counter[str], context: Context) -> None:
    causes = [name for name in _STORES_MORE if counts[name]]
    if causes and added > ALLOWANCE_BYTES:
        what = " and ".join(_STORES_MORE[name] for name in causes)
        context.note(
            f"the weights grow by {added / 1e6:.2f} MB, for {what}; skip={','.join(causes)} avoids that"
        )


def _has_cache(model: ir.Model) -> bool:
    """Guess whether the model has a KV cache: two inputs and two outputs of four axes."""
    sides = model.graph.inputs, model.graph.outputs
    return all(sum(len(value.shape or ()) >= 4 for value in side) >= 2 for side in sides)


def _with_opset_for_layer_norm(model: ir.Model, context: Context) -> ir.Model:
    """Raise the opset of a model with spelled-out layer norms, so that the clean-up can fuse them."""
    was = model.opset_imports[""]
    if was >= _LAYER_NORM_OPSET or not any(map(_is_centring_mean, model.graph.all_nodes())):
        return model
    try:
        raised = opsets.convert(clone(model), _LAYER_NORM_OPSET)
    except CheckError as error:
        context.decline("layer-norm", str(error).rstrip("."))
        return model
    context.note(f"opset {was} is now {_LAYER_NORM_OPSET}, for LayerNormalization; skip=layer-norm keeps it")
    return raised


def _is_centring_mean(node: ir.Node) -> bool:
    readers = node.successors() if op(node) == "ReduceMean" else ()
    return any(op(reader) == "Sub" and reader.inputs[0] is node.inputs[0] for reader in readers)


class _Tally(Context):
    """Counts what fuse's own rules did, and passes on their reasons but not those of the clean-up."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self._reasons: set[str] = set()
        self.counts: Counter[str] = Counter()

    def changed(self, rule: str, values: Iterable[str]) -> None:
        self._context.changed(rule, values)

    def decline(self, subject: str, reason: str) -> None:
        if reason in self._reasons:
            self._context.decline(subject, reason)

    def watch(self, family: str, rules: RuleSet) -> RuleSet:
        watched = RuleSet()
        for root, listed in rules.by_root.items():
            for rule in listed:
                watched.at(root)(self._watched(family, rule))
        return watched

    def _watched(self, family: str, rule: Rule) -> Rule:
        @wraps(rule)
        def watched(node: ir.Node, g: Editor) -> Replacement:
            try:
                replacement = rule(node, g)
            except Decline as reason:
                self._reasons.add(message := f"{family}: {reason}")
                raise Decline(message) from None
            if replacement is not None and rule.__name__ not in _HELPERS:
                self.counts[family] += 1
            return replacement

        return watched
