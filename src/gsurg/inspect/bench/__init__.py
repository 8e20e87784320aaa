"""What `gsurg bench` reports: latency, load time, memory and the time by operator."""

from gsurg.inspect.bench.race import Settings, race

__all__ = ["Settings", "race"]
