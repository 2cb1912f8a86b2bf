"""The disk cache, which a later process reads instead of lowering and compiling."""
