"""The one check: driven in this way, on this runtime, does a model give the reference's outputs within a tolerance?

`check` asks that of two `subject`s, and gives a `verdict`. `floor`, `regions` and `injection` tell faults from
rounding and look inside the graph. `verifier` applies the check to each stage of a run, `shipped` to the written
file, and `gauge` to the versions that a lossy pass tries. `hearing` and `listening` take a listener's figures.
May import `samples` and the packages below it.
"""
