"""`join`: feeds this model's outputs to another's inputs, and makes one model of the two."""
