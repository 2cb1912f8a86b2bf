"""Matmuls and convolutions, and the sums that are found to be such."""
