"""Converts a model to half precision, except where that would harm it.

Each level describes its graph as a `flow`. On that, `structure` and `ranges` say what must stay float32, and
`plan` places the other operators so that casts are few. `choose` measures the plan in true half precision,
and moves operators back to float32 until the budget holds. May import `_shared.lossy` and `surgery`.
"""
