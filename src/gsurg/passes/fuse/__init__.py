"""`fuse`: rewrites a graph into the forms that its runtime runs fastest. `families` says which, and where."""
