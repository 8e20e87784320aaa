"""Stores weight matrices as 4-bit or 8-bit whole numbers, with a scale for each block of a row.

`grid` and `gptq` are the arithmetic, in NumPy. Each level finds its matrices, records their activations and
writes the result in its own format. `choose` runs the job for all of them, and holds it to the budget.
"""
