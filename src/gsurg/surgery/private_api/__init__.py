"""Every private name of torch and ExecuTorch that gsurg uses, with the reason that no public one serves.

When either library changes, look here first. Each has its own module, since torch must load without ExecuTorch.
Imports nothing else of gsurg.
"""
