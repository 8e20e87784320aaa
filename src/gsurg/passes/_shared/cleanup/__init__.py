"""The rewrite rules of `optimize`, by family. `fuse`, `same-padding` and `slice-mean` use them too.

Each rule is right at every input size, and needs only the model's own opset. May import `surgery.graph`.
"""

from gsurg.passes._shared.cleanup import (
    activations,
    affine,
    casts,
    control,
    joins,
    no_ops,
    norms,
    shapes,
    slices,
    views,
)
from gsurg.surgery.graph.onnx.rewrite import RuleSet

# Where several rules share a root, they are tried in this order.
_FAMILIES = (no_ops, control, casts, shapes, views, slices, joins, norms, activations, affine)
RULES = RuleSet(control.BRANCH_RULES, *(family.RULES for family in _FAMILIES))
