"""The declarations of gsurg's own passes, by family. May import only `surgery.run.protocol`."""

from gsurg.catalog.builtin import encoders, fusion, general, levels, precision, spectral, streaming

PASSES = (
    *spectral.PASSES,
    *encoders.PASSES,
    *general.PASSES,
    *fusion.PASSES,
    *precision.PASSES,
    *streaming.PASSES,
    *levels.PASSES,
)
