"""The declarations of gsurg's own passes, by family."""

from gsurg.passes.builtin import encoders, fusion, general, levels, precision, spectral

PASSES = (
    *spectral.PASSES,
    *encoders.PASSES,
    *general.PASSES,
    *fusion.PASSES,
    *precision.PASSES,
    *levels.PASSES,
)
