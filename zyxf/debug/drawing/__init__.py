"""A compiled function as boxes and arrows, for Graphviz and for the page."""
