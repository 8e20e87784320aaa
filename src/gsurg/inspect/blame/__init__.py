"""Ranks modules and nodes by what each one's change alone does to the output.

`hybrid` measures one part, and `search` chooses the parts to measure. May import `inspect.diff` and `surgery`.
"""
