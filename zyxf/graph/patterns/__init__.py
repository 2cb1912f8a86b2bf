"""Finds the places in a graph that compute a registered pattern, and offers its implementation there."""
