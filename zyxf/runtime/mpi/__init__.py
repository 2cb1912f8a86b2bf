"""Several processes, on MPI. Only `world.py` is imported until a program joins a job."""
