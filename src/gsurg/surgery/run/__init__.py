"""One run of a chain of passes: what it is asked to do, how it goes, and what it reports.

May import every other package of `surgery`.
"""
