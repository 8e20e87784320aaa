"""Stores weight matrices as 4-bit or 8-bit integers, with a scale for each block of a row.

Each level finds its matrices and writes the result in its own format. `choose` runs the job for both, and
holds it to the budget. May import `_shared.quantization`, `_shared.lossy` and `surgery`.
"""
