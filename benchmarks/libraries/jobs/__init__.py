"""One program for each library, written for JAX. Each file has a `prepare(scale)` that returns a `Job`."""
