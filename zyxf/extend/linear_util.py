"""Functions wrapped in layers, which `interpreters.partial_eval` takes."""

from zyxf.transforms.external.linear_util import (
    WrappedFun,
    transformation,
    transformation2,
    transformation_with_aux,
    transformation_with_aux2,
    wrap_init,
)

__all__ = [
    "WrappedFun",
    "transformation",
    "transformation2",
    "transformation_with_aux",
    "transformation_with_aux2",
    "wrap_init",
]
