"""Gives the alias to a child process, whose PYTHONPATH `zyxf.compat.children` began with this folder.

zyxf is not imported until the child asks for JAX. A Python from another environment is left alone.
"""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterable
from typing import Any

_FOLDER = os.path.dirname(__file__)


class _InstallOnDemand:
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        return self._importer().find_spec(name, path) if name in ("jax", "jaxlib") else None

    def find_distributions(self, context: Any = None) -> Iterable[Any]:
        is_ours = getattr(context, "name", None) in ("jax", "jaxlib")
        return self._importer().find_distributions(context) if is_ours else ()

    def _importer(self) -> Any:
        if "zyxf" not in sys.modules:
            # The parent's own zyxf, which may be a checkout that is not on this process's path.
            _import_from("zyxf", [os.path.abspath(os.path.join(_FOLDER, "..", "..", ".."))])
        from zyxf.compat import importer

        importer.install()
        return importer.IMPORTER


def _import_from(name: str, folders: list[str]) -> None:
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec is not None and spec.loader is not None:
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    if os.environ.get("ZYXF_ALIAS_PREFIX") == sys.prefix:
        sys.meta_path.insert(0, _InstallOnDemand())
    # The one that this file hides, if there is one.
    _import_from("sitecustomize", sys.path)
