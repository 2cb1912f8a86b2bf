"""Runs one program on every device of a mesh, and carries out its collectives."""
