"""Attention, as passes of flash attention."""
