"""Puts kernels, loops and branches in order, and gives each stored value a slot."""
