"""`split-complex`: turns every complex tensor into a real and an imaginary one. See `_shared.complex_numbers`."""
