"""The e-graph: alternatives that compute the same value, and the extraction of the cheapest program."""
