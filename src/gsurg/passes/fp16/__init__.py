"""Converts a model to half precision, except where that would harm it.

Each level describes its graph as a `flow`. On that, `structure` and `ranges` say what must stay float32, and
`plan` places the remaining operators so that casts are few. `choose` then measures the plan in true half
precision and widens it until the budget holds. The level carries it out.
"""
