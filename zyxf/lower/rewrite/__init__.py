"""Rewrites from graph to graph that come before any template is chosen, and their tools."""
