"""Tells the user what happens: logs, progress bars, the profiler's timeline and compilers' errors."""
