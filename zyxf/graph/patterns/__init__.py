"""Finds the places in a graph that compute attention or a registered pattern."""
