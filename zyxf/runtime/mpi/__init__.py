"""Several processes, on MPI. mpi4py is not imported until a program joins a job."""
