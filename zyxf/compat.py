"""Makes `import jax` mean zyxf, so that programs and libraries written for JAX run unchanged."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import logging
import os
import sys
from types import ModuleType
from typing import Any

from zyxf.settings import config

__all__ = ["install"]

# The JAX whose behaviour zyxf follows. Libraries branch on it.
_REFERENCE_VERSION = (0, 10, 2)
_SHARED_OPTIONS = (
    "enable_x64",
    "default_matmul_precision",
    "debug_nans",
    "disable_jit",
    "log_compiles",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
)


def install() -> None:
    """Make `jax` and its submodules import as zyxf's from now on, whether or not JAX is installed.

    Call it before anything imports `jax`, or it raises::

        zyxf.compat.install()
        import optax
    """
    if "jax" in sys.modules and not isinstance(sys.modules["jax"], _Alias):
        raise RuntimeError(
            "The real JAX has been imported already, so `import jax` cannot mean zyxf. Call "
            "zyxf.compat.install() before anything imports jax, or use `python -m zyxf run script.py`."
        )
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
    # Handlers that listen for JAX's records get zyxf's.
    logging.getLogger("zyxf").parent = logging.getLogger("jax")


def _lacking(name: str) -> str:
    return f"`jax` is zyxf here, and zyxf has no {name}. Its docs/reference/jax.md lists what it has."


class _Alias(ModuleType):
    """A module of zyxf under JAX's name. Being another object, it has its own version and its own errors."""

    def __init__(self, name: str, original: ModuleType) -> None:
        super().__init__(name, original.__doc__)
        self.__original = original

    def __getattr__(self, name: str) -> Any:
        if not hasattr(self.__original, name):
            raise AttributeError(_lacking(f"{self.__name__}.{name}"))
        value = getattr(self.__original, name)
        if _is_zyxf_module(value):
            value = importlib.import_module(f"{self.__name__}.{name}")
        setattr(self, name, value)
        return value

    def __dir__(self) -> list[str]:
        return dir(self.__original)


def _is_zyxf_module(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith("zyxf.")


def _original(name: str) -> ModuleType | None:
    """The module of zyxf that `name`, which is `jax` or lies within it, stands for."""
    module = importlib.import_module("zyxf")
    for part in name.split(".")[1:]:
        child = f"{module.__name__}.{part}"
        if _is_zyxf_module(getattr(module, part, None)):
            module = getattr(module, part)
        elif hasattr(module, "__path__") and not hasattr(module, part) and importlib.util.find_spec(child):
            module = importlib.import_module(child)
        else:
            return None
    return module


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] != "jax":
            return None
        original = _original(name)
        if original is None:
            # Given the module's `name`, `from jax import x` would replace this message with its own.
            raise ModuleNotFoundError(_lacking(name))
        return importlib.machinery.ModuleSpec(name, self, loader_state=original, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _Alias(spec.name, spec.loader_state)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ != "jax":
            return
        version = ".".join(map(str, _REFERENCE_VERSION))
        vars(module).update(__version__=version, __version_info__=_REFERENCE_VERSION)
        # Read now, as scripts set these just before they import jax.
        for option in _SHARED_OPTIONS:
            value = os.environ.get(f"JAX_{option.upper()}")
            if value and not os.environ.get(f"ZYXF_{option.upper()}"):
                config.update(f"jax_{option}", value)


_IMPORTER = _Importer()
