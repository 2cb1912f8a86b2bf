"""What a graph does besides computing: calls to Python, and barriers to optimisation."""
