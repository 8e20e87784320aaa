"""The rewrites by name, and the targets on which each is made. docs/fuse.md has the measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gsurg.surgery.errors import InputError, suggest
from gsurg.surgery.run.context import PassContext

ONNXRUNTIME = frozenset({"cpu", "web", "webgpu"})
_NATIVE, _GPU, _EDGE = frozenset({"cpu"}), frozenset({"webgpu"}), frozenset({"xnnpack"})


@dataclass(frozen=True)
class RuleFamily:
    targets: frozenset[str]
    """The targets for which the rewrite is on by default."""
    needs_onnxruntime: bool = False


FAMILIES = {
    "attention": RuleFamily(ONNXRUNTIME, needs_onnxruntime=True),
    "rotary": RuleFamily(ONNXRUNTIME, needs_onnxruntime=True),
    "rms-norm": RuleFamily(ONNXRUNTIME, needs_onnxruntime=True),
    "layer-norm": RuleFamily(ONNXRUNTIME | {"openvino", "tensorrt", "qnn"}),
    "skip-layer-norm": RuleFamily(_GPU, needs_onnxruntime=True),
    "residual-sum": RuleFamily(_NATIVE),
    "gelu": RuleFamily(ONNXRUNTIME, needs_onnxruntime=True),
    "projections": RuleFamily(ONNXRUNTIME),
    "adaptive-norm": RuleFamily(ONNXRUNTIME),
    "snake": RuleFamily(ONNXRUNTIME),
    "stft": RuleFamily(ONNXRUNTIME),
    "polyphase": RuleFamily(_NATIVE | _EDGE),
    "winograd": RuleFamily(_NATIVE),
    "planar": RuleFamily(_NATIVE),
}


def choose(target: str, skip: Sequence[str] | None, force: Sequence[str] | None) -> set[str]:
    for option, names in (("skip", skip), ("force", force)):
        for name in names or ():
            if name not in FAMILIES:
                hint = suggest(name, FAMILIES)
                raise InputError(f"fuse, option {option}: there is no rewrite {name!r}. {hint}")
    for name in force or ():
        if FAMILIES[name].needs_onnxruntime and target not in ONNXRUNTIME:
            raise InputError(f"fuse, option force: {name} needs operators that {target} lacks. Leave it out.")
    usual = {name for name, family in FAMILIES.items() if target in family.targets}
    return (usual | {*(force or ())}) - {*(skip or ())}


def report(counts: Mapping[str, int], target: str, context: PassContext) -> None:
    context.figures["rewrites"] = dict(counts)
    made = ", ".join(f"{count} {name}" for name, count in counts.items())
    context.note(f"rewrote for {target}: {made}" if made else f"found nothing to rewrite for {target}")
