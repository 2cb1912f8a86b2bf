"""Serves the modules `jax` and `jaxlib` from zyxf's public modules and from the table."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import logging
import pkgutil
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from zyxf.compat.options import read_environment
from zyxf.compat.stand_ins import Lacking, no_such
from zyxf.compat.table import INTERNAL, TABLE, Entry
from zyxf.core.array import ConcreteArray
from zyxf.core.packed import PackedArray
from zyxf.core.sharded import ShardedArray
from zyxf.core.tracing import Tracer
from zyxf.runtime import discovery
from zyxf.transforms.effects.host_calls import HostCall

_PACKAGES = ("jax", "jaxlib")
ARRAY_CLASSES = (ConcreteArray, PackedArray, ShardedArray, Tracer)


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
    if IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, IMPORTER)
    HostCall.quotes_errors = discovery.reads_xla_flags = True
    # autoray and opt_einsum tell an array's framework from its class's module.
    for kind in ARRAY_CLASSES:
        kind.__module__ = "jax._src.array"
    # Handlers that listen for JAX's records get zyxf's.
    logging.getLogger("zyxf").parent = logging.getLogger("jax")


class _Alias(ModuleType):
    """A module under JAX's name. It finds each member at its first use."""

    def __init__(self, name: str) -> None:
        self.__original = _original(name)
        self.__entries = _entries(name) or {}
        super().__init__(name, self.__original.__doc__ if self.__original else None)

    def __getattr__(self, name: str) -> Any:
        value = self.__find(name)
        setattr(self, name, value)
        return value

    def __find(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if name in self.__entries:
            return _resolve(self.__entries[name], self.__name__, name)
        if name == "__all__":
            return [name for name in self.__listed() if not name.startswith("_")]
        if self.__original is not None and hasattr(self.__original, name):
            value = getattr(self.__original, name)
            if not _is_zyxf_module(value):
                return value
        if _is_listed(path) or _original(path):
            return importlib.import_module(path)
        rest = self.__entries.get("*")
        if isinstance(rest, str) and name in _exported(rest):
            return getattr(importlib.import_module(rest), name)
        if isinstance(rest, Lacking) and not name.startswith("__"):
            return rest.make(self.__name__, name)
        raise AttributeError(no_such(path))

    def __listed(self) -> list[str]:
        names = [*getattr(self.__original, "__all__", ()), *self.__entries]
        if isinstance(rest := self.__entries.get("*"), str):
            names += _exported(rest)
        return sorted(set(names) - {"*"} - (INTERNAL - {"core"} if self.__name__ == "jax" else set()))

    def __dir__(self) -> list[str]:
        return sorted({*self.__listed(), *(name for name in vars(self) if "_Alias__" not in name)})


def _resolve(entry: Entry, module: str, name: str) -> Any:
    return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry.make(module, name)


def _exported(module: str) -> list[str]:
    return importlib.import_module(module).__all__


def _is_listed(name: str) -> bool:
    """Whether the table has this module, or one within it."""
    return name in TABLE or any(listed.startswith(f"{name}.") for listed in TABLE)


def _entries(name: str) -> dict[str, Entry] | None:
    """What the table has for a module, or None if it has no such module."""
    if _is_listed(name):
        return TABLE.get(name, {})
    parent = name.rpartition(".")[0]
    rest = (_entries(parent) or {}).get("*") if parent else None
    return {"*": rest} if isinstance(rest, Lacking) else None


def _is_zyxf_module(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith("zyxf.")


def _original(name: str) -> ModuleType | None:
    """The public module of zyxf that has this name, but for its first part."""
    package, *parts = name.split(".")
    if package != "jax" or INTERNAL.intersection(parts[:1]) or any(part.startswith("_") for part in parts):
        return None
    module = importlib.import_module("zyxf")
    for part in parts:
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
        if name.partition(".")[0] not in _PACKAGES:
            return None
        if _entries(name) is None and _original(name) is None:
            # Given the module's `name`, `from jax import x` would replace this message with its own.
            raise ModuleNotFoundError(no_such(name))
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "jax":
            # Not sooner, as scripts set variables just before they import jax.
            read_environment()

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        if getattr(context, "name", None) in _PACKAGES:
            from zyxf.compat.distribution import AliasDistribution

            yield AliasDistribution(context.name)


IMPORTER = _Importer()
