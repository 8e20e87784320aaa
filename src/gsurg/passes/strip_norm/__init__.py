"""`strip-norm`: moves the normalisation of an input to the host."""
