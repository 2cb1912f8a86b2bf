"""Matmuls on NVIDIA's tensor cores, and how their operands reach shared memory."""
