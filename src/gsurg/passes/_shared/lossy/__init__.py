"""What `fp16` and `int4` share: samples, the search for what to spare, and what they must not round."""
