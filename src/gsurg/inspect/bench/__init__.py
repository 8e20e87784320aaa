"""Measures latency, load time, memory and time by operator for `gsurg bench`. May import `surgery`."""

from gsurg.inspect.bench.run import BenchSettings, benchmark

__all__ = ["BenchSettings", "benchmark"]
