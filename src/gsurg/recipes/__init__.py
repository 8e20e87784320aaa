"""`gsurg run`: the jobs of a TOML recipe, each in a process of its own, behind a cache.

`text`, `schema` and `reader` turn the file into a `recipe.Recipe`. `run` takes its jobs in order: `products`
restores a job's files from the `cache`, or else `process` starts `work` in a child. That resumes from
`checkpoints`, lets `watch` record what the user's code reads, and tests what the recipe `expect`s. `reports`
writes the outcomes.

May import all but `cli`. Only `work` and `checkpoints` may import a graph library, so that a run which is all
cached stays quick, and only the parent process imports `text`, `schema` and `reader`.
"""
