"""Times a model file as a user's program would run it, in a process of its own."""
