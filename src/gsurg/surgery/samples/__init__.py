"""The inputs that models are checked on.

`sampler` supplies the user's inputs (`given`, `audio`) or typical made-up ones (`invent`). `explorer` adds samples
for one change, from the `boundaries` that it reads there. May import `programs` and the packages below it.
"""
