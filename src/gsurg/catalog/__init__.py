"""The passes that a user can name: gsurg's own, installed plug-ins, and those in the user's files.

`builtin` declares each of gsurg's passes and names its implementation as text, so that `gsurg passes` and
`--help` load no graph library. May import `surgery`, and never `passes`.
"""

from gsurg.catalog.lookup import conversions, everything, find, is_builtin, resolve

__all__ = ["conversions", "everything", "find", "is_builtin", "resolve"]
