"""Group-level loops: a GPU's group runs every step of a loop for its lanes, with barriers for launches."""
