"""Code that several passes need. May import `surgery` and `host`, and never a pass."""
