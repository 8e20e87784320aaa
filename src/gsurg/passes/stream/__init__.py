"""`stream`: turns an offline model into one that takes its time axis in pieces.

Time passes in steps. In each, every value with a time axis gains a fixed number of frames, its stride, and lags
the input by a fixed number, its delay. A piece is a whole number of steps, so the state has a fixed size. The
frames before the clip's start and after its end are computed too. They mean nothing, and padding masks them.

`examples` runs the model to see each value's shape. `walk` applies the `rules`, which say what each operator does
to stride, delay and `length`. `plan` moves what cannot stream into a first graph, and `head_start` drops idle steps.
`writer` and `clock` write the step graph, `assemble` gives it its interface, and `reach` measures the receptive field.
"""
