"""Kernels for CPUs: a few large work-items that compute on explicit vectors."""
