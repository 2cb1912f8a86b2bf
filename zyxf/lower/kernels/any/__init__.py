"""Kernels that both GPUs and CPUs have."""
