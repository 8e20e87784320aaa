"""The declarations of gsurg's own passes, by family."""

from gsurg.passes.builtin import general, precision, spectral

PASSES = (*spectral.PASSES, *general.PASSES, *precision.PASSES)
