"""What the passes that trade accuracy for size share: the budget, the search for what to spare, and `keep=`.

`onnx` and `aten` hold the graph queries and casts of each level. May import `surgery`.
"""
