"""Looks at models without changing them: the `info`, `bench`, `diff` and `inspect` commands.

`workbench` loads and runs models, and `diff` compares them. `findings` gathers the results, which `render`
writes out and `app` shows. May import `surgery` and `host`.
"""
