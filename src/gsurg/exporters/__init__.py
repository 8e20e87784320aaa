"""Exports an unmodified torch model to a graph, which the runner holds to the module's own outputs.

`source` loads the model, `specs` describes its inputs, `calling` or `kv_cache` says how it is called, and `flat`
makes that a module of plain tensors; `prepare` joins those. `capture` traces it with the help of `tracing`, and
`attempts` hands one capture after another to the runner.
May import `surgery`. `settings`, `specs` and `run` must load without torch.
"""
