"""A first program in each of many more libraries, written for JAX. They are checked, and not timed.

Each file is named for its package, and has a `run()` that returns pytrees by name. It may set `TOLERANCE`.
"""
