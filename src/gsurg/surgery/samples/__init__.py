"""The inputs that models are checked on: the user's, or made up."""

from gsurg.surgery.samples.sampler import Case, Sampler

__all__ = ["Case", "Sampler"]
