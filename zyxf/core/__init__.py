"""Arrays, pytrees, tracing, and applying a primitive."""
