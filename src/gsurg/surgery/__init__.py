"""The core: runs passes on a model and checks each result. It names no particular pass.

Each package may import only those after it: `run`, `verify`, `samples`, `programs`, `runtimes`, `formats`,
`storage`, `graph`, `private_api`. All may import `host`, and the small modules beside this file.
"""
