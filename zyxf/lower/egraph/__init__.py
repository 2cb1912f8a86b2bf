"""The e-graph of implementations: equal ways to compute a value, and the choice of the cheapest program."""
