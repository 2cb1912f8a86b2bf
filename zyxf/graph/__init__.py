"""What a program means: types, primitives, immutable graphs, their evaluation and simplification."""
