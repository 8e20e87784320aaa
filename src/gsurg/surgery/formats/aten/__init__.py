"""Reads `.pt2` files without running code that they hold. Of gsurg, imports only `errors` and `private_api`."""
