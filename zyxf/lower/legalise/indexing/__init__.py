"""Scatters, and the other ops that put elements in chosen places."""
