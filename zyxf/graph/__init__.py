"""What a program means: types, primitives, immutable graphs, their evaluation and simplification."""

import time

# A source file that changed after this may differ from the code that is running.
IMPORTED_AT_NS = time.time_ns()
