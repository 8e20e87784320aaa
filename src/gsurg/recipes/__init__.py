"""`gsurg run`: the jobs of a TOML recipe, each in a process of its own, behind a cache.

`text` and `reader` turn the file into a `recipe.Recipe`. `run` takes its jobs in order: `products` answers from
the cache, or `process` starts `work`, which resumes from `checkpoints` and tests what the recipe `expect`s.
`reports` writes the outcome. All but `work` and `checkpoints` import no graph library.
"""
