"""A loaded model at any level, behind the one interface that the rest of gsurg uses: `Program`.

Each level joins a file format, a graph library and a runtime. May import `runtimes`, `formats`, `storage` and `graph`.
"""
