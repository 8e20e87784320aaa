"""One module for each command, holding a command of its own name."""
