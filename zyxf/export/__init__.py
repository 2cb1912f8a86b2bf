"""JAX's way to save a jitted function, on zyxf's saved programs and named sizes."""

from zyxf.export.classes import register_namedtuple_serialization, register_pytree_node_serialization
from zyxf.export.exported import Exported, default_export_platform, deserialize, export
from zyxf.export.shapes import SymbolicScope, is_symbolic_dim, symbolic_args_specs, symbolic_shape

__all__ = [
    "Exported",
    "SymbolicScope",
    "default_export_platform",
    "deserialize",
    "export",
    "is_symbolic_dim",
    "symbolic_args_specs",
    "symbolic_shape",
    "register_namedtuple_serialization",
    "register_pytree_node_serialization",
]
