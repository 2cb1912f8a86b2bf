"""Importing this fills the table."""

from tests.api.rows import TABLE
from tests.api.table import arrays, elementwise, extension, kernel, lax, linalg, models, nn, non_arrays, scipy

__all__ = [
    "TABLE",
    "arrays",
    "elementwise",
    "extension",
    "kernel",
    "lax",
    "linalg",
    "models",
    "nn",
    "non_arrays",
    "scipy",
]
