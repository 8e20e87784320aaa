"""The declarations of gsurg's own passes, by family."""

from gsurg.passes.builtin import encoders, general, levels, precision, spectral

PASSES = (*spectral.PASSES, *encoders.PASSES, *general.PASSES, *precision.PASSES, *levels.PASSES)
