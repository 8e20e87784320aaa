"""Exports an unmodified torch model to a raw graph, with samples and the module's own outputs.

`source` loads the model, `specs` describes its inputs, `calling` or `kv_cache` says how it is called, `flat`
makes that a module of plain tensors, `capture` traces it, and `job` hands the result to the runner.
May import `surgery`. `settings`, `specs` and `run` must load without torch.
"""
