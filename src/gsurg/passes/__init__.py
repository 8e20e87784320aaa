"""The passes. `catalog` declares them all, and imports none."""
