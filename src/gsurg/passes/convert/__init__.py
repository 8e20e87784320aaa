"""The passes that take a program from one level to the next."""
