"""Passes the alias on to the Python processes that this one starts."""

import os
import sys

from zyxf.compat.importer import install

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def install_with_children() -> None:
    """They inherit an environment in which Python runs `startup/sitecustomize.py` as it starts."""
    install()
    paths = [
        path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path not in ("", _STARTUP)
    ]
    os.environ.update(PYTHONPATH=os.pathsep.join([_STARTUP, *paths]), ZYXF_ALIAS_PREFIX=sys.prefix)
