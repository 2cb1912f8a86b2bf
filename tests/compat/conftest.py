import logging
import sys

import pytest

import zyxf
from zyxf.compat.importer import ARRAY_CLASSES
from zyxf.transforms.effects.host_calls import HostCall


@pytest.fixture
def jax(monkeypatch):
    """The alias, for one test. The real JAX is put back afterwards."""

    def take_out():
        names = [name for name in sys.modules if name.partition(".")[0] in ("jax", "jaxlib")]
        return {name: sys.modules.pop(name) for name in names}

    real = take_out()
    # It is there for the real JAX, and would choose zyxf's device for every later test.
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    monkeypatch.setattr(HostCall, "quotes_errors", HostCall.quotes_errors)
    monkeypatch.setattr(logging.getLogger("zyxf"), "parent", logging.getLogger("zyxf").parent)
    for kind in ARRAY_CLASSES:
        monkeypatch.setattr(kind, "__module__", kind.__module__)
    try:
        zyxf.compat.install()
        yield __import__("jax")
    finally:
        take_out()
        sys.modules.update(real)
