"""Special functions, composed of series, continued fractions and recurrences.

The functions without an argument check take strong float32 or float64 arrays, of one shape if they loop.
`widened` makes those of what a user passes.
"""
