"""The full-screen inspector, on Textual. It runs no model itself. May import the rest of `inspect`."""
