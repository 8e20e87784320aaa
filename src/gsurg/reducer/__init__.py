"""`gsurg reduce`: shrinks a model for as long as it still shows a fault.

`cuts` and `shrinking` make smaller candidates, `faults` tests them, and `search` chooses which to make.
May import `surgery`.
"""
