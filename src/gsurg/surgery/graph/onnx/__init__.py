"""Reads and edits ONNX graphs, on onnx-ir.

`graphs` has the small questions and edits, `builder` writes nodes and `dead_code` removes them. `analysis` infers
shapes and constants, `rewrite` runs rules, and `opsets` converts. May import `graph`'s own modules and `bands`.
"""
