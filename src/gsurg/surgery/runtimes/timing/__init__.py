"""Times a model file as a user's program would run it.

`process` keeps each model in a child process. `runtime` says what timing needs of a runtime, and `onnxruntime`
and `executorch` supply it. `in_process` is a quick comparison for a pass's report.
May import `graph` and the top-level modules of `surgery`.
"""
