"""Reads `.pt2` files without running code that they hold."""
