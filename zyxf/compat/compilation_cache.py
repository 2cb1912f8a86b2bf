"""`jax.experimental.compilation_cache.compilation_cache`, the older way to name the cache's folder."""

from zyxf.settings import config

__all__ = ["reset_cache", "set_cache_dir"]


def set_cache_dir(path: str) -> None:
    config.update("jax_compilation_cache_dir", path)


def reset_cache() -> None:
    """JAX needs this to notice a new folder. zyxf reads the option at each use."""
