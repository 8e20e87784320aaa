"""The only code that executes a model, with one file for each runtime.

May import `formats`, `storage` and `graph`.
"""
