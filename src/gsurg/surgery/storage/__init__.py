"""What a run leaves on disk beside the model: the meta file, the run folder and temporary folders.

Also puts finished files in place. May import `graph` and `host`.
"""
