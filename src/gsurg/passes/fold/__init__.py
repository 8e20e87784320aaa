"""`fold`: evaluates what is constant, and removes what is dead."""
