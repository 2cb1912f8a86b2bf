"""Makes `import jax` mean zyxf, so that programs and libraries written for JAX run unchanged."""

from zyxf.compat.importer import install

__all__ = ["install"]
