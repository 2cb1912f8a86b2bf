"""Kernels for any GPU: many small work-items that cooperate through local memory."""
