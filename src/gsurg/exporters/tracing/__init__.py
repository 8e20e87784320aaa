"""Lets non-strict `torch.export` trace ordinary Python without freezing a size or stopping at a tensor's value.

`tracer` sees each torch call of the model and uses the rest: `replay` gives a traced tensor's value on the example,
`contents` its value as a formula of sizes, and `shadows` keeps `int()` and `len()` symbolic. `istft` and `packed`
stand in for operators that cannot be traced. May import `surgery`.
"""
