"""This process: its threads, forks and exit, its host memory, and its place in a job."""
