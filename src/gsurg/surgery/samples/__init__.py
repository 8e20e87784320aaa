"""The inputs that models are checked on: the user's, or made up."""
