"""Users' kernels: their code as data, and how it is launched or evaluated."""
