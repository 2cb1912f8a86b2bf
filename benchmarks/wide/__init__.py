"""The wide suite: programs from many fields, one family to a module."""
