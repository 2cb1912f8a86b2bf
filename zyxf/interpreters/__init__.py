"""Where the rules of an `extend.core.Primitive` go, by transform."""

from zyxf.interpreters import ad, batching, mlir, partial_eval

__all__ = ["ad", "batching", "mlir", "partial_eval"]
