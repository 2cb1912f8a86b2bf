"""How each primitive is differentiated, transposed and batched, by family."""
