"""Devices: their memory, their compilers, and running a plan on them."""
