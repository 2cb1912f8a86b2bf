"""Makes `import jax` mean zyxf, so that programs and libraries written for JAX run unchanged.

This module is also a pytest plugin: `pytest -p zyxf.compat`.
"""

from zyxf.compat.children import install_with_children
from zyxf.compat.importer import install

__all__ = ["install"]


def pytest_addoption() -> None:
    # pytest calls this as it loads the plugin, so before any installed plugin or conftest can import jax.
    install_with_children()
